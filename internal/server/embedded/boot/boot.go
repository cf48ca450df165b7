package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// Variable names the environment variable that, if it is false, leaves the start at boot to the user.
const Variable = "SLIPWAY_START_AT_BOOT"

const commandTimeout = time.Minute

// Problem says why the management plane does not start at boot.
type Problem struct{ Cause, Fix string }

func (p *Problem) Error() string { return p.Cause + "; " + p.Fix }

// Unit is the systemd unit of one state directory: a system unit for root, and a user unit for anyone else.
type Unit struct {
	Home string
	UID  int
	// Dir holds the unit's file.
	Dir string
	// Systemd is the directory that exists if systemd has booted this machine.
	Systemd string
	// Runs lists the files that the unit runs, directly or indirectly.
	Runs []string
}

// For returns the unit of an embedded management plane for the current user.
func For(plane embedded.Plane) Unit {
	u := Unit{Home: string(plane.Home), UID: os.Geteuid(), Dir: "/etc/systemd/system", Systemd: "/run/systemd/system", Runs: []string{plane.Binary()}}
	if u.UID != 0 {
		u.Dir = filepath.Join(os.Getenv("HOME"), ".config", "systemd", "user")
	}
	return u
}

// Wanted is false if the user has switched the start at boot off.
func Wanted() bool {
	wanted, err := strconv.ParseBool(os.Getenv(Variable))
	return wanted || err != nil
}

func (u Unit) run(ctx context.Context, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], append([]string{"--no-ask-password"}, command[1:]...)...)
	// The background process has no login session, which would normally provide the address of the user's systemd.
	cmd.Env = append(os.Environ(), fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", u.UID))
	output, err := cmd.CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return text, fmt.Errorf("`%s` failed (%w): %s", strings.Join(command, " "), err, text)
	}
	return text, nil
}

func (u Unit) systemctl(ctx context.Context, args ...string) (string, error) {
	command := []string{"systemctl"}
	if u.UID != 0 {
		command = append(command, "--user")
	}
	return u.run(ctx, append(command, args...)...)
}

// possible returns the text of the unit, or an error if this machine or these paths do not allow one.
func (u Unit) possible() (string, error) {
	if _, err := os.Stat(u.Systemd); err != nil {
		return "", &Problem{
			Cause: "this machine does not run systemd",
			Fix:   "have your init system run `slipway up --no-cluster` as this user, with the same SLIPWAY_HOME",
		}
	}
	if !filepath.IsAbs(u.Dir) {
		return "", &Problem{Cause: "HOME is not set, so there is no place for a user unit", Fix: "set HOME, and run `slipway up`"}
	}
	for _, path := range u.Runs {
		if err := requireTrusted(path, u.UID); err != nil {
			return "", err
		}
	}
	return u.text()
}

// lingers reports whether the user's units start without a login.
func (u Unit) lingers(ctx context.Context) bool {
	if u.UID == 0 {
		return true
	}
	answer, _ := u.run(ctx, "loginctl", "show-user", strconv.Itoa(u.UID), "--property=Linger", "--value")
	return answer == "yes"
}

func (u Unit) lingerProblem(cause string) error {
	return &Problem{Cause: cause, Fix: fmt.Sprintf("run `sudo loginctl enable-linger %d`, and then `slipway up`", u.UID)}
}

func (u Unit) enabled(ctx context.Context, text string) bool {
	if written, _ := os.ReadFile(u.file()); string(written) != text {
		return false
	}
	answer, _ := u.systemctl(ctx, "is-enabled", u.Name())
	return answer == "enabled"
}

// Check returns nil if the management plane will start at boot. It changes nothing.
func (u Unit) Check(ctx context.Context) error {
	text, err := u.possible()
	switch {
	case err != nil:
		return err
	case !u.lingers(ctx):
		return u.lingerProblem("this user's units start only at a login")
	case !u.enabled(ctx, text):
		return &Problem{Cause: "the unit " + u.Name() + " is not enabled", Fix: "run `slipway up`"}
	}
	return nil
}

// Enable makes the management plane start at the next boot. It does not start the unit, since the processes already run.
func (u Unit) Enable(ctx context.Context) error {
	text, err := u.possible()
	if err != nil {
		return err
	}
	// Without lingering, the unit still starts when the user logs in.
	var lingerErr error
	if !u.lingers(ctx) {
		if _, err := u.run(ctx, "loginctl", "enable-linger", strconv.Itoa(u.UID)); err != nil {
			lingerErr = u.lingerProblem(err.Error())
		}
	}
	return cmp.Or(lingerErr, u.install(ctx, text))
}

func (u Unit) install(ctx context.Context, text string) error {
	if u.enabled(ctx, text) {
		return nil
	}
	if err := os.MkdirAll(u.Dir, 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(u.file(), []byte(text), 0o644); err != nil {
		return err
	}
	_, err := u.systemctl(ctx, "enable", u.Name())
	return err
}

// Remove deletes the unit of a stopped management plane. Lingering stays on, since the user's other units may rely on it.
func (u Unit) Remove(ctx context.Context) error {
	if _, err := os.Stat(u.file()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// The unit cannot start without its file, so an unresponsive systemd does not block the removal.
	_, _ = u.systemctl(ctx, "disable", "--now", u.Name())
	if err := os.Remove(u.file()); err != nil {
		return fmt.Errorf("the management plane would start at the next boot: %w", err)
	}
	_, _ = u.systemctl(ctx, "daemon-reload")
	return nil
}
