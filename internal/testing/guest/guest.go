// Package guest runs a script in a Debian guest under QEMU's software emulation.
// The guest has what most users have, systemd and cgroup v2, and no network card.
package guest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/testing/prereq"
)

const packages = "systemd-sysv,udev,kmod,dbus,linux-image-cloud-amd64,nftables,iptables,slirp4netns,procps"

const unit = `[Unit]
After=multi-user.target
[Service]
Type=oneshot
ExecStart=/bin/sh -c '/bin/bash -eux /test.sh; echo "guest script ended with $$?"'
ExecStopPost=/bin/systemctl poweroff --force --force
StandardOutput=tty
TTYPath=/dev/ttyS0
[Install]
WantedBy=multi-user.target
`

func run(ctx context.Context, t testing.TB, command ...string) string {
	t.Helper()
	output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
	}
	return string(output)
}

// system returns a Debian root directory, which is kept in cacheDir for the next run.
func system(ctx context.Context, t testing.TB, cacheDir string) string {
	t.Helper()
	dir := filepath.Join(cacheDir, "guest-bookworm")
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	// The mirror that this machine's apt uses is known to be within reach.
	command := []string{"debootstrap", "--variant=minbase", "--include=" + packages, "bookworm", dir + ".part"}
	for line := range strings.Lines(run(ctx, t, "apt-get", "indextargets", "--format", "$(ORIGIN) $(LABEL) $(REPO_URI)")) {
		if mirror, ok := strings.CutPrefix(strings.TrimSpace(line), "Debian Debian "); ok && len(command) == 5 {
			command = append(command, mirror)
		}
	}
	if proxy := regexp.MustCompile(`'(.+)'`).FindStringSubmatch(run(ctx, t, "apt-config", "shell", "proxy", "Acquire::http::Proxy")); proxy != nil {
		command = append([]string{"env", "http_proxy=" + proxy[1]}, command...)
	}
	run(ctx, t, "rm", "-rf", "--one-file-system", dir+".part")
	run(ctx, t, append([]string{"unshare", "--mount"}, command...)...)
	if err := os.Rename(dir+".part", dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Run boots a guest that has files, given as guest path to this machine's, and runs a
// bash script there as a systemd service. It returns the console's text, and fails the test if the script does.
func Run(ctx context.Context, t testing.TB, cacheDir string, files map[string]string, script string) string {
	t.Helper()
	prereq.Root(t)
	for _, program := range []string{"qemu-system-x86_64", "debootstrap", "mkfs.ext4", "apt-get"} {
		prereq.Program(t, program)
	}
	work := t.TempDir()
	root, disk := filepath.Join(work, "root"), filepath.Join(work, "disk")
	run(ctx, t, "cp", "-a", system(ctx, t, cacheDir), root)
	for inside, outside := range files {
		run(ctx, t, "mkdir", "-p", filepath.Dir(root+inside))
		run(ctx, t, "cp", "-aL", outside, root+inside)
	}
	for path, content := range map[string]string{"/test.sh": script, "/etc/systemd/system/test.service": unit} {
		if err := os.WriteFile(root+path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	run(ctx, t, "ln", "-s", "../test.service", root+"/etc/systemd/system/multi-user.target.wants/")
	run(ctx, t, "mkfs.ext4", "-q", "-d", root, disk, "6G")
	console := run(ctx, t, "qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "4096",
		"-nic", "none", "-display", "none", "-serial", "stdio", "-monitor", "none", "-no-reboot",
		"-drive", fmt.Sprintf("file=%s,format=raw,if=virtio,cache=unsafe", disk), "-kernel", root+"/vmlinuz", "-initrd", root+"/initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off systemd.mask=serial-getty@ttyS0.service")
	if !strings.Contains(console, "guest script ended with 0") {
		t.Fatalf("the guest's script failed:\n%s", console)
	}
	return console
}
