package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "slipway-"
)

// hierarchy is one mounted tree of cgroups.
type hierarchy struct {
	Mountpoint string `json:"mountpoint"`
	// Options are a v1 hierarchy's controllers or name. They are empty for v2.
	Options string `json:"options"`
	// own is the directory of a process's cgroup.
	own string
}

func hierarchiesOf(pid string) ([]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	memberships, err := os.ReadFile("/proc/" + pid + "/cgroup")
	if err != nil {
		return nil, err
	}
	var all []hierarchy
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for _, mount := range mounts {
			first, _, _ := strings.Cut(fields[1], ",")
			same := first == "" && mount.FSType == "cgroup2" || first != "" && slices.Contains(strings.Split(mount.VFSOptions, ","), first)
			below, err := filepath.Rel(mount.Root, fields[2])
			if same && err == nil && filepath.IsLocal(below) && strings.HasPrefix(mount.Mountpoint, cgroupRoot) {
				all = append(all, hierarchy{Mountpoint: mount.Mountpoint, Options: fields[1], own: filepath.Join(mount.Mountpoint, below)})
				break
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("no cgroups are mounted under " + cgroupRoot)
	}
	return all, nil
}

func unified(all []hierarchy) bool { return len(all) == 1 && all[0].Options == "" }

func underSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// CheckCgroups returns an error if hosts cannot get their own cgroups.
func CheckCgroups(ctx context.Context) error {
	all, err := hierarchiesOf("self")
	if err != nil {
		return err
	}
	if underSystemd() {
		manager, err := dbus.NewSystemdConnectionContext(ctx)
		if err != nil {
			return fmt.Errorf("reach systemd: %w", err)
		}
		manager.Close()
		return nil
	}
	var have []string
	for _, h := range all {
		if err := unix.Access(h.own, unix.W_OK); err != nil {
			return fmt.Errorf("cgroup %s: %w", h.own, err)
		}
		have = append(have, strings.Split(h.Options, ",")...)
	}
	if unified(all) {
		file := "cgroup.subtree_control"
		if _, err := os.Stat(filepath.Join(all[0].own, "cgroup.type")); err != nil {
			// Only the root cgroup, which has no cgroup.type, may delegate controllers while it contains processes.
			file = "cgroup.controllers"
		}
		text, err := os.ReadFile(filepath.Join(all[0].own, file))
		if err != nil {
			return err
		}
		have = strings.Fields(string(text))
	}
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids"} {
		if !slices.Contains(have, controller) {
			return fmt.Errorf("cgroup %s does not delegate the %s controller", all[0].own, controller)
		}
	}
	return nil
}

// parentCgroups returns the cgroups under which to create those of a process's host.
// Under systemd they belong to a new delegated scope. Otherwise they are the process's current cgroups.
func parentCgroups(ctx context.Context, name string, pid int) ([]hierarchy, error) {
	if !underSystemd() {
		return hierarchiesOf(strconv.Itoa(pid))
	}
	manager, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach systemd: %w", err)
	}
	defer manager.Close()
	// The PID keeps the name from colliding with an old scope that systemd has not collected yet.
	scope, result := fmt.Sprintf("%s-%d.scope", name, pid), make(chan string, 1)
	_, err = manager.StartTransientUnitContext(ctx, scope, "fail", []dbus.Property{
		dbus.PropDescription("Slipway sandbox host"),
		dbus.PropPids(uint32(pid)),
		{Name: "Delegate", Value: godbus.MakeVariant(true)},
		{Name: "TasksMax", Value: godbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
	}, result)
	if err != nil {
		return nil, fmt.Errorf("ask systemd for %s: %w", scope, err)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case outcome := <-result:
		if outcome != "done" {
			return nil, fmt.Errorf("systemd's start of %s ended as %q", scope, outcome)
		}
	}
	return hierarchiesOf(strconv.Itoa(pid))
}

// enterCgroup creates a cgroup, gives it to a host's root user, and moves a process into it.
func enterCgroup(h hierarchy, dir string, owner, pid int) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if slices.Contains(strings.Split(h.Options, ","), "cpuset") {
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(h.own, file))
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, file), value, 0)
			}
			if err != nil {
				return err
			}
		}
	}
	// The files that set the cgroup's own limits are left out, so that the host cannot raise them.
	for _, file := range []string{".", "cgroup.procs", "tasks", "cgroup.clone_children", "cgroup.threads", "cgroup.subtree_control"} {
		if err := os.Chown(filepath.Join(dir, file), owner, owner); ignoreMissing(err) != nil {
			return err
		}
	}
	return errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
}

// raiseCPUWeight gives a host four times the default CPU weight, if one of its cgroups has the CPU controller.
func raiseCPUWeight(cgroups []string) {
	for _, dir := range cgroups {
		for file, share := range map[string]string{"cpu.shares": "4096", "cpu.weight": "400"} {
			if _, err := os.Stat(filepath.Join(dir, file)); err == nil {
				_ = os.WriteFile(filepath.Join(dir, file), []byte(share), 0)
			}
		}
	}
}

// delegateControllers enables every available controller for the children of a v2 cgroup.
func delegateControllers(dir string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	for controller := range strings.FieldsSeq(string(available)) {
		// Errors are ignored, because the kubelet reports any controller that it needs and lacks.
		_ = os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+controller), 0)
	}
	return err
}

func removeCgroups(ctx context.Context, dirs []string) error {
	for _, dir := range dirs {
		if !strings.HasPrefix(filepath.Clean(dir), cgroupRoot+"/") || !strings.HasPrefix(filepath.Base(dir), cgroupPrefix) {
			return fmt.Errorf("%s is not a sandbox host's cgroup", dir)
		}
		// A process that has been killed leaves its cgroup a moment later.
		for err := removeCgroup(dir); err != nil; err = removeCgroup(dir) {
			if !errors.Is(err, unix.EBUSY) || ctx.Err() != nil {
				return fmt.Errorf("remove cgroup %s: %w", dir, err)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	return nil
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return ignoreMissing(err)
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return ignoreMissing(unix.Rmdir(dir))
}

// thaw unfreezes the processes in v1 freezer cgroups, because frozen processes survive SIGKILL.
func thaw(dirs []string) {
	for _, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, "freezer.state")); err != nil {
			continue
		}
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == "freezer.state" {
				_ = os.WriteFile(path, []byte("THAWED"), 0)
			}
			return nil
		})
	}
}
