package preflight

import (
	"strings"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const fit = `Welcome!
system=Linux
arch=aarch64
time=1000
free=9000000
controller=cpu
controller=cpuset
controller=memory
controller=pids
mount=/ rw
mount=/var/lib/slip rw,noexec
port=0016
port=192B
address=192.0.2.1
end=yes
`

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	judge := func(output string) []string {
		return Parse(output).Problems([]v1.Role{v1.RoleEtcd}, "192.0.2.1", time.Unix(1000, 0))
	}
	if problems := judge(fit + "runs=NetworkManager\nunmanaged=yes\nswap=/s\ncgroup2=yes"); len(problems) > 0 {
		t.Fatal(problems)
	}
	faults, all := map[string]string{
		"arch=riscv64": "riscv64", "time=2000": "clock", "free=1024": "1 MiB free", "port=094B": "port 2379",
		"swap=/s": "swapoff", "mount=/opt rw,noexec": "/opt/cni/bin",
		"lacks=nft": "nft", "runs=firewalld": "disable --now firewalld", "runs=NetworkManager": "unmanaged-devices",
		"runs=kubelet": "kubelet is already running", "used=/var/lib/etcd": "/var/lib/etcd", "owner=abc": "ID abc",
	}, fit
	for line, want := range faults {
		if problems := judge(fit + line); len(problems) != 1 || !strings.Contains(problems[0], want) {
			t.Errorf("%s: %q", line, problems)
		}
		all += line + "\n"
	}
	if problems := judge(all); len(problems) != len(faults) || len(judge(fit[:40])) == 0 {
		t.Errorf("%q", problems)
	}
}

func FuzzSurvey(f *testing.F) {
	f.Add("mount=/ rw,noexec\nfree=1\nend=yes")
	f.Fuzz(func(t *testing.T, output string) {
		if !strings.Contains(output, "Linux") && len(Parse(output).Problems(nil, "192.0.2.1", time.Now())) == 0 {
			t.Error("a server that is not Linux has passed")
		}
	})
}
