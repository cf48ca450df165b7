package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// recordHost returns a host that has a record and files, and has never run.
func recordHost(t *testing.T, state HostState) Host {
	network, err := OpenNetwork(t.TempDir(), "net")
	must(t, err)
	host, err := network.Host("host")
	must(t, err)
	must(t, errors.Join(os.MkdirAll(host.RootDir(), 0o700), host.save(state), network.save(NetworkState{})))
	return host
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestRemovalFollowsNoLinkOutOfAHost(t *testing.T) {
	host, outside := recordHost(t, HostState{}), t.TempDir()
	must(t, errors.Join(os.WriteFile(outside+"/data", nil, 0o600), os.Symlink(outside, host.RootDir()+"/link")))
	must(t, errors.Join(host.network.Remove(t.Context()), host.network.Remove(t.Context())))
	if exists(host.network.dir) || !exists(outside+"/data") {
		t.Errorf("the network is left: %t; the file outside is left: %t", exists(host.network.dir), exists(outside+"/data"))
	}
}

func TestAHostWhoseRecordIsDamagedIsNotDeleted(t *testing.T) {
	host := recordHost(t, HostState{})
	// Without its record, nothing shows that the host has stopped.
	must(t, os.WriteFile(filepath.Join(host.dir, "host.json"), []byte("{"), 0o600))
	if err := host.network.Remove(t.Context()); err == nil || !exists(host.RootDir()) {
		t.Errorf("its files are left: %t; %v", exists(host.RootDir()), err)
	}
}

func TestARecordedDirectoryThatIsNoCgroupIsNotDeleted(t *testing.T) {
	other := filepath.Join(t.TempDir(), cgroupPrefix+"host")
	must(t, os.Mkdir(other, 0o700))
	host := recordHost(t, HostState{Cgroups: []string{other}})
	err := host.Remove(t.Context())
	if err == nil || !strings.Contains(err.Error(), "is not a sandbox host's cgroup") || !exists(other) || !exists(host.RootDir()) {
		t.Errorf("the directory is left: %t; %v", exists(other), err)
	}
}

func TestNestedCgroupsAreRemovedAndNoFileIsDeleted(t *testing.T) {
	nested, filled := filepath.Join(t.TempDir(), "host"), t.TempDir()
	must(t, errors.Join(os.MkdirAll(nested+"/kubepods/pod", 0o700), os.WriteFile(filled+"/file", nil, 0o600)))
	must(t, errors.Join(removeCgroup(nested), removeCgroup(nested)))
	if exists(nested) {
		t.Error("the cgroup is left")
	}
	if removeCgroup(filled) == nil || !exists(filled+"/file") {
		t.Error("a file was deleted")
	}
}
