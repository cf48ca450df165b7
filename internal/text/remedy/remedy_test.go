package remedy

import (
	"os/exec"
	"testing"
)

func TestAShellReadsEachArgumentAsItWasGiven(t *testing.T) {
	command := Command("shop", "delete", "a b", "$(id)", `it's`, "")
	output, err := exec.Command("sh", "-c", `slipway() { printf '[%s]' "$@"; }; `+command).Output()
	if want := "[delete][a b][$(id)][it's][][-n][shop]"; err != nil || string(output) != want {
		t.Errorf("%s gives %s, want %s: %v", command, output, want, err)
	}
}
