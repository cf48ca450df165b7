// Package leftovers finds resources that sandbox hosts could leak on this machine.
package leftovers

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"slipway.dev/slipway/internal/sys/process"
)

// Snapshot lists the resources of those kinds that exist at one time.
type Snapshot []string

// Take lists the machine's processes, namespaces, mounts, cgroups and network interfaces. The only processes that it lists are Slipway's
// sandbox helpers, and those in another user or network namespace.
func Take() (all Snapshot) {
	link := func(path string) string { target, _ := os.Readlink(path); return target }
	own := []string{link("/proc/self/ns/user"), link("/proc/self/ns/net")}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		var pid int
		_, _ = fmt.Sscanf(dir, "/proc/%d", &pid)
		command, _ := os.ReadFile(dir + "/cmdline")
		if _, ended, err := process.Inspect(pid); err != nil || ended {
			continue
		}
		foreign := slices.DeleteFunc([]string{link(dir + "/ns/user"), link(dir + "/ns/net")}, func(ns string) bool { return ns == "" || slices.Contains(own, ns) })
		if len(foreign) > 0 || strings.HasPrefix(string(command), "slipway-sandbox") || strings.HasPrefix(string(command), "slirp4netns") {
			all = append(all, fmt.Sprintf("process %d in %v: %.60q", pid, foreign, command))
		}
		// An open file or a thread can keep a namespace alive without any process in it.
		files, _ := filepath.Glob(dir + "/fd/*")
		threads, _ := filepath.Glob(dir + "/task/*/ns/net")
		for _, file := range append(files, threads...) {
			if target := link(file); (strings.HasPrefix(target, "net:[") || strings.HasPrefix(target, "user:[")) && !slices.Contains(own, target) {
				all = append(all, "namespace "+target)
			}
		}
	}
	mounts, _ := mountinfo.GetMounts(nil)
	for _, mount := range mounts {
		all = append(all, "mount "+mount.Mountpoint)
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (strings.Contains(entry.Name(), "slipway") || strings.Contains(entry.Name(), "kubepods")) {
			all = append(all, "cgroup "+path)
			return fs.SkipDir
		}
		return nil
	})
	links, _ := net.Interfaces()
	for _, link := range links {
		all = append(all, "link "+link.Name)
	}
	return all
}

// New returns an error that lists the resources that exist now but are not in the snapshot, or nil if there are none.
func (before Snapshot) New() error {
	added := slices.DeleteFunc(Take(), func(thing string) bool { return slices.Contains(before, thing) })
	if len(added) > 0 {
		return fmt.Errorf("left on this machine:\n%s", strings.Join(slices.Compact(slices.Sorted(slices.Values(added))), "\n"))
	}
	return nil
}
