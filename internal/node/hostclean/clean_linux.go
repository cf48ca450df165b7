package hostclean

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/process"
)

// Clean does that, if the host is the given machine's. It leaves the agent's own
// directory for its caller to delete last, so that a run which is cut short can be repeated.
func Clean(ctx context.Context, machineID string) error {
	if owner, err := os.ReadFile(agentapi.OwnerFile); err != nil || strings.TrimSpace(string(owner)) != machineID {
		return errors.Join(fmt.Errorf("this host is not the machine with the ID %s", machineID), err)
	}
	for _, step := range []func(context.Context) error{stopUnit, killProcesses, removeFiles, restoreOriginals, removeMade, removeNetwork, removeCgroups, removeUnit} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, stdin string, command ...string) (string, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, stderr.Bytes())
	}
	return string(output), err
}

func stopUnit(ctx context.Context) error {
	if _, err := os.Stat(UnitFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := run(ctx, "", "systemctl", "stop", Unit)
	return err
}

func restoreOriginals(context.Context) error {
	originals, err := OpenOriginals(agentapi.DataDir)
	if err != nil {
		return err
	}
	return originals.RestoreAll()
}

func removeMade(context.Context) error {
	files, err := readMade(agentapi.DataDir)
	for path, digest := range files {
		if now, _, _ := blobs.Sum(path); now == digest {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// removeUnit comes last, so that a host which reboots half-way has an agent to finish with.
func removeUnit(ctx context.Context) error {
	if _, err := os.Stat(UnitFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if _, err := run(ctx, "", "systemctl", "disable", Unit); err != nil {
		return err
	}
	return os.Remove(UnitFile)
}

// killProcesses ends what runs from the agent's own programs, and the pods. It goes round until a round finds none.
func killProcesses(ctx context.Context) error {
	data, err := filepath.EvalSymlinks(agentapi.DataDir)
	for found := true; found && err == nil; {
		dirs, _ := filepath.Glob("/proc/[0-9]*")
		found = false
		for _, dir := range dirs {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			id, ended, inspectErr := process.Inspect(pid)
			program, _ := os.Readlink(dir + "/exe")
			cgroups, _ := os.ReadFile(dir + "/cgroup")
			if inspectErr == nil && !ended && pid > 1 && pid != os.Getpid() && (strings.HasPrefix(program, data+"/") || bytes.Contains(cgroups, []byte(":/kubepods"))) {
				found, err = true, errors.Join(err, id.End(ctx, syscall.SIGKILL))
			}
		}
	}
	return err
}

// removeFiles unmounts first, and deletes nothing across a mount: a volume may hold someone's data.
func removeFiles(context.Context) error {
	namespaces, _ := filepath.Glob("/run/netns/cni-*")
	for _, path := range namespaces {
		_ = unix.Unmount(path, unix.MNT_DETACH)
		_ = os.Remove(path)
	}
	for _, dir := range agentapi.NodeDirs {
		resolved, err := filepath.EvalSymlinks(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = unmountBelow(resolved)
		}
		if err != nil {
			return err
		}
		entries, err := os.ReadDir(resolved)
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(resolved, entry.Name())))
		}
		if err != nil {
			return err
		}
		// A disk or a link that someone put at the directory itself stays.
		_ = unix.Rmdir(dir)
	}
	_, _ = unix.Rmdir("/etc/cni"), unix.Rmdir("/opt/cni")
	return nil
}

func unmountBelow(dir string) error {
	for last := -1; ; {
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !strings.HasPrefix(m.Mountpoint, dir+"/"), false })
		if err != nil || len(mounts) == 0 {
			return err
		}
		if len(mounts) == last {
			return fmt.Errorf("%s cannot be unmounted, so nothing under %s is deleted", mounts[0].Mountpoint, dir)
		}
		last = len(mounts)
		for _, mount := range slices.Backward(mounts) {
			// As a slave it passes no unmount on to the place that it was bound from.
			_ = unix.Mount("", mount.Mountpoint, "", unix.MS_SLAVE|unix.MS_REC, "")
			_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH)
		}
	}
}

var ownRule = regexp.MustCompile(`(?m)^(:|-A |.* -[jg] )(KUBE|CNI)-.*\n`)

func removeNetwork(ctx context.Context) error {
	for _, name := range []string{"slipway0", "slipway-vx"} {
		if link, err := netlink.LinkByName(name); err == nil {
			if err := netlink.LinkDel(link); err != nil {
				return fmt.Errorf("delete link %s: %w", name, err)
			}
		}
	}
	tables, err := run(ctx, "", "nft", "list", "tables")
	for line := range strings.Lines(tables) {
		if fields := strings.Fields(line); len(fields) == 3 && (fields[2] == "slipway" || fields[2] == "kube-proxy") {
			_, deleteErr := run(ctx, "delete "+line, "nft", "-f", "-")
			err = errors.Join(err, deleteErr)
		}
	}
	// The kubelet and the port mapper have chains among the host's own.
	for _, program := range []string{"iptables", "ip6tables"} {
		if rules, _ := run(ctx, "", program+"-save"); ownRule.MatchString(rules) {
			_, restoreErr := run(ctx, ownRule.ReplaceAllString(rules, ""), program+"-restore")
			err = errors.Join(err, restoreErr)
		}
	}
	return err
}

func removeCgroups(ctx context.Context) error {
	_, _ = run(ctx, "", "systemctl", "stop", "kubepods.slice")
	unified, _ := filepath.Glob("/sys/fs/cgroup/kubepods*")
	split, _ := filepath.Glob("/sys/fs/cgroup/*/kubepods*")
	var dirs []string
	for _, root := range append(unified, split...) {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	// An empty cgroup that stays does no harm, and is gone after a reboot.
	for _, dir := range slices.Backward(dirs) {
		_ = unix.Rmdir(dir)
	}
	return nil
}
