package boot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// standIn plays systemctl and loginctl. It logs its arguments, and keeps its state in files beside itself.
const standIn = `#!/bin/sh
cd "${0%/*}"
echo "${0##*/} $*" >>log
case "$*" in
*is-enabled*) test -e enabled && echo enabled ;;
*enable-linger*) test ! -e denied && : >lingers ;;
*show-user*) test -e lingers && echo yes ;;
*" enable "*) : >enabled ;;
esac
`

// newUnit returns a unit that is installed in a directory of the test's, and the directory of the stand-ins.
func newUnit(t *testing.T, uid int) (Unit, string) {
	bin := t.TempDir()
	for _, name := range []string{"systemctl", "loginctl"} {
		must(t, os.WriteFile(filepath.Join(bin, name), []byte(standIn), 0o755))
	}
	t.Setenv("PATH", bin)
	return Unit{Home: "/srv/home", UID: uid, Dir: filepath.Join(t.TempDir(), "units"), Systemd: bin}, bin
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIn(t *testing.T, file string, texts ...string) {
	t.Helper()
	content, _ := os.ReadFile(file)
	for _, text := range texts {
		if !strings.Contains(string(content), text) {
			t.Errorf("%s lacks %q:\n%s", file, text, content)
		}
	}
}

func wantProblem(t *testing.T, err error, text string) {
	t.Helper()
	if problem, ok := errors.AsType[*Problem](err); !ok || !strings.Contains(problem.Error(), text) {
		t.Errorf("want a problem with %q, got %v", text, err)
	}
}

func TestRootGetsASystemUnitThatDownRemovesAlone(t *testing.T) {
	unit, bin := newUnit(t, 0)
	other := unit
	other.Home = `/srv/a "b" %h $HOME \n`
	wantProblem(t, unit.Check(t.Context()), "is not enabled")
	must(t, errors.Join(unit.Enable(t.Context()), other.Enable(t.Context()), unit.Check(t.Context())))
	wantIn(t, other.file(), `Environment="SLIPWAY_HOME=/srv/a \"b\" %%h $HOME \\n"`+"\n", "WantedBy=multi-user.target")
	must(t, unit.Remove(t.Context()))
	wantIn(t, filepath.Join(bin, "log"), "systemctl --no-ask-password enable "+unit.Name(), "disable --now "+unit.Name())
	if left, _ := os.ReadDir(unit.Dir); len(left) != 1 || left[0].Name() != other.Name() {
		t.Errorf("the units that are left: %v", left)
	}
}

func TestAUserGetsAUserUnitAndLingeringOrIsToldHow(t *testing.T) {
	unit, bin := newUnit(t, 1000)
	must(t, os.WriteFile(filepath.Join(bin, "denied"), nil, 0o600))
	wantProblem(t, unit.Enable(t.Context()), "sudo loginctl enable-linger 1000")
	wantProblem(t, unit.Check(t.Context()), "sudo loginctl enable-linger 1000")
	wantIn(t, unit.file(), "WantedBy=default.target")
	must(t, os.Remove(filepath.Join(bin, "denied")))
	must(t, errors.Join(unit.Enable(t.Context()), unit.Check(t.Context())))
	wantIn(t, filepath.Join(bin, "log"), "--user enable "+unit.Name())
}

func TestNoUnitIsWrittenWhereItWouldNotWorkOrNotBeSafe(t *testing.T) {
	shared := t.TempDir()
	must(t, errors.Join(os.Chmod(shared, 0o777), os.WriteFile(filepath.Join(shared, "slipway"), nil, 0o755)))
	for want, edit := range map[string]func(*Unit){
		"does not run systemd":      func(u *Unit) { u.Systemd += "/absent" },
		"cannot hold the path":      func(u *Unit) { u.Home = "/srv/a\nExecStartPre=/bin/false" },
		"another user can write to": func(u *Unit) { u.Runs = []string{filepath.Join(shared, "slipway")} },
	} {
		unit, _ := newUnit(t, os.Geteuid())
		edit(&unit)
		wantProblem(t, unit.Enable(t.Context()), want)
		if _, err := os.Stat(unit.Dir); err == nil {
			t.Errorf("%s: a unit was written", want)
		}
	}
}
