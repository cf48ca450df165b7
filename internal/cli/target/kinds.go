package target

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/text/naming"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Kinds maps the plurals and aliases that commands accept to their kinds.
var Kinds = map[string]string{
	"clusters": "Cluster", "controlplanes": "ControlPlane", "machinedeployments": "MachineDeployment", "pools": "MachineDeployment",
	"machinesets": "MachineSet", "machines": "Machine", "hosts": "Host", "settings": "Setting",
	"snapshots": "EtcdSnapshot", "etcdsnapshots": "EtcdSnapshot", "operations": "Operation",
}

// Addon is the kind that ParseListable returns for add-ons. They are not resources, and the names that follow are those of their clusters.
const Addon = "Addon"

// listable returns Kinds, and what else get can show.
func listable() map[string]string {
	kinds := maps.Clone(Kinds)
	kinds["addons"] = Addon
	return kinds
}

// ParseObjects reads KIND [NAME...] or KIND/NAME.
func ParseObjects(args []string) (kind string, names []string, err error) {
	return parse(Kinds, args)
}

// ParseListable is like ParseObjects, but also accepts add-ons.
func ParseListable(args []string) (kind string, names []string, err error) {
	return parse(listable(), args)
}

func parse(kinds map[string]string, args []string) (kind string, names []string, err error) {
	word, name, joined := strings.Cut(args[0], "/")
	if names = args[1:]; joined {
		names = append([]string{name}, names...)
	}
	word = strings.TrimSuffix(strings.ToLower(word), "."+v1.GroupVersion.Group)
	if kind, ok := kinds[strings.TrimSuffix(word, "s")+"s"]; ok {
		return kind, names, nil
	}
	words := slices.Sorted(maps.Keys(kinds))
	hint := naming.Suggest(word, words)
	if hint == "" {
		hint = "; use one of " + strings.Join(words, ", ")
	}
	return "", nil, exit.Usage(fmt.Errorf("unknown kind %q%s", word, hint))
}

// Object returns an object that has only a kind, a namespace and a name.
func Object(kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1.GroupVersion.WithKind(kind))
	object.SetName(name)
	object.SetNamespace(namespace)
	return object
}
