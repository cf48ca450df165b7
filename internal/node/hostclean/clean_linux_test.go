package hostclean

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestANodesDirectoryIsEmptiedWithoutFollowingTheLinksInIt(t *testing.T) {
	host := t.TempDir()
	at := func(path string) string { return filepath.Join(host, path) }
	must(t, errors.Join(
		os.MkdirAll(at("user"), 0o700), os.WriteFile(at("user/data"), []byte("theirs"), 0o600),
		os.MkdirAll(at("kubelet/pods"), 0o700), os.Symlink(at("user"), at("kubelet/pods/volume")),
		// A directory may be a link to another disk, which has to stay.
		os.MkdirAll(at("disk/member"), 0o700), os.Symlink(at("disk"), at("etcd")),
	))
	must(t, errors.Join(removeNodeDir(at("kubelet")), removeNodeDir(at("etcd")), removeNodeDir(at("absent"))))
	for path, want := range map[string]string{
		"user/data": "-rw------- theirs", "kubelet": "missing", "etcd": "Lrwxrwxrwx " + at("disk"), "disk": "drwx------ ", "disk/member": "missing",
	} {
		if got := describe(at(path)); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestOnlyTheFirewallRulesOfKubernetesAreRemoved(t *testing.T) {
	for rule, removed := range map[string]bool{
		":KUBE-FIREWALL - [0:0]\n":                         true,
		"-A KUBE-FIREWALL -j DROP\n":                       true,
		"-A INPUT -j KUBE-FIREWALL\n":                      true,
		"-A PREROUTING -m addrtype -g CNI-HOSTPORT-DNAT\n": true,
		"*filter\n":                                          false,
		":INPUT DROP [0:0]\n":                                false,
		"-A INPUT -p tcp --dport 22 -j ACCEPT\n":             false,
		"-A INPUT -m comment --comment KUBE-API -j ACCEPT\n": false,
		"-A MY-KUBE-RULES -j RETURN\n":                       false,
	} {
		want := rule
		if removed {
			want = ""
		}
		if got := ownRule.ReplaceAllString(rule, ""); got != want {
			t.Errorf("%q became %q", rule, got)
		}
	}
}
