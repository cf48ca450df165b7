package validation

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

var flagForm = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]*$`)

// ownFlags say where a program keeps its data, who it is or where it is reached.
// Another value would lose the data or cut the program off from Slipway.
var ownFlags = map[string][]string{
	"apiServer":         {"etcd-servers", "etcd-prefix", "secure-port", "service-cluster-ip-range"},
	"controllerManager": {"cluster-cidr", "service-cluster-ip-range", "secure-port"},
	"scheduler":         {"secure-port"},
	"kubelet":           {"hostname-override", "healthz-port"},
	"kubeProxy":         {"hostname-override"},
	"containerd":        {"address"},
	"etcd": {
		"name", "data-dir", "wal-dir", "config-file", "force-new-cluster", "initial-cluster", "initial-cluster-state",
		"initial-cluster-token", "initial-advertise-peer-urls", "listen-peer-urls", "listen-client-urls",
	},
}

// RefuseFlag says why a component cannot be given a flag, or "".
func RefuseFlag(component, flag string) string {
	switch {
	case strings.HasPrefix(flag, "-"):
		return fmt.Sprintf("leave out the leading dashes; did you mean %q?", strings.TrimLeft(flag, "-"))
	case !flagForm.MatchString(flag):
		return "a flag's name has only letters, digits, dots, dashes and underscores"
	case slices.Contains(ownFlags[component], flag):
		return "Slipway must set this flag itself"
	}
	return ""
}

func (p *problems) components(path *field.Path, c v1.Components) {
	for name, component := range map[string]v1.Component{
		"apiServer": c.APIServer, "controllerManager": c.ControllerManager, "scheduler": c.Scheduler, "etcd": c.Etcd,
		"kubelet": c.Kubelet, "kubeProxy": c.KubeProxy, "containerd": c.Containerd, "dns": c.DNS,
	} {
		for flag, value := range component.Args {
			switch at := path.Child(name, "args").Key(flag); {
			case RefuseFlag(name, flag) != "":
				p.add(at, RefuseFlag(name, flag))
			case strings.ContainsRune(value, 0):
				p.add(at, "holds a NUL byte")
			}
		}
	}
}
