package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/test/support/guest"
	"slipway.dev/slipway/test/support/prereq"
)

// This test clones the repository, so it covers only what is committed.
func TestQuickstartAndGoInstallFromAFreshClone(t *testing.T) {
	s := newSite(t)
	origin, err := filepath.Abs(repository)
	s.must(err)
	clone := filepath.Join(s.dir, "clone")
	_, err = s.try("", "git", "clone", "file://"+origin, clone)
	s.must(err)
	install := exec.CommandContext(t.Context(), "go", "install", ".")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+filepath.Join(s.dir, "bin"))
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	s.program = filepath.Join(s.dir, "bin", "slipway")
	for _, start := range [][]string{{filepath.Join(clone, "scripts", "quickstart")}, {s.program, "up"}} {
		output, err := s.try("", start[0], start[1:]...)
		if s.must(err); !strings.Contains(output, "3/3 nodes Ready") {
			t.Errorf("%s printed %s", start, output)
		}
		s.must(os.RemoveAll(clone))
		s.slipway("check", "dev")
		s.slipway("down", "--purge", "--yes")
	}
}

const inGuest = `
export TERM=dumb HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin SLIPWAY_RELEASE_SOURCE=/var/cache/slipway
trap 'set +e; slipway get machines -o wide;
  tail -n 15 /var/lib/slipway-home/plane/logs/slipway.log /var/lib/slipway-home/sandbox/*/hosts/*/{log,root/var/log/slipway/*.log} | cut -c1-300' ERR
test "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs
slipway doctor
slipway up --timeout 25m -f - <<'END'
{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: one}, spec: {
  controlPlane: {roles: [etcd, controlplane, worker], machine: {driver: sandbox}},
  components: {controllerManager: {args: {leader-elect: false}}, scheduler: {args: {leader-elect: false}}}}}
END
systemctl show --property=Delegate 'slipway-*.scope' | grep Delegate=yes
systemctl daemon-reload
slipway check one --timeout 10m
slipway down --purge --yes
test -z "$(find /sys/fs/cgroup -name '*slipway*' -o -name 'kubepods*')"
if pgrep -af 'slipway|slirp4netns'; then exit 1; fi
`

func TestInAGuestOneNodeRunsUnderSystemdAndCgroupV2(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	console := guest.Run(t, map[string]string{"/usr/local/bin/slipway": s.program, "/var/cache/slipway": s.cache.Dir()}, inGuest)
	if t.Log(console); !strings.Contains(console, "1/1 nodes Ready") {
		t.Error("the cluster was not ready")
	}
}
