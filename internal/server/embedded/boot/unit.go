// Package boot has systemd start an embedded management plane when the machine boots.
package boot

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"
)

// unitText has the state directory only in a variable: systemd refuses quotes and backslashes in the path of a command.
// The command exits once the management plane runs, and its processes stay in the unit.
const unitText = `# Written by Slipway. "slipway down" removes it.
[Unit]
Description=Slipway embedded management plane
Wants=network-online.target
After=network-online.target remote-fs.target docker.service
StartLimitIntervalSec=1h
StartLimitBurst=20

[Service]
Type=exec
RemainAfterExit=yes
Environment="SLIPWAY_HOME=%s"
ExecStart=/bin/sh -c 'exec "$$SLIPWAY_HOME/plane/bin/slipway" plane resume'
Restart=on-failure
RestartSec=30
TimeoutStopSec=20
TasksMax=infinity

[Install]
WantedBy=%s
`

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`)

// Name returns the unit's name, which differs between state directories.
func (u Unit) Name() string {
	home := u.Home
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	return fmt.Sprintf("slipway-plane-%.6x.service", sha256.Sum256([]byte(home)))
}

func (u Unit) file() string { return filepath.Join(u.Dir, u.Name()) }

func (u Unit) text() (string, error) {
	if !utf8.ValidString(u.Home) || strings.ContainsFunc(u.Home, unicode.IsControl) {
		return "", &Problem{Cause: fmt.Sprintf("a unit file cannot hold the path %q", u.Home), Fix: "set SLIPWAY_HOME to a path without control characters"}
	}
	target := "default.target"
	if u.UID == 0 {
		target = "multi-user.target"
	}
	return fmt.Sprintf(unitText, escaper.Replace(u.Home), target), nil
}

// requireTrusted refuses a path whose content another user could replace, since the unit would run that at boot.
func requireTrusted(path string, uid int) error {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	return cmp.Or(requireTrustedParents(filepath.Dir(path), uid), requireTrustedParents(resolved, uid))
}

func requireTrustedParents(path string, uid int) error {
	for ; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		owner := int(info.Sys().(*syscall.Stat_t).Uid)
		const writableByAll fs.FileMode = 0o002
		if owner != 0 && owner != uid || info.Mode()&writableByAll != 0 {
			return &Problem{
				Cause: "another user can write to " + path + ", and could choose what is run at boot",
				Fix:   "move SLIPWAY_HOME and SLIPWAY_CACHE to directories that only you can write to, and run `slipway up`",
			}
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}
