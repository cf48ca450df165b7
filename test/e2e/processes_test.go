package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

// listProcesses prints a line for each process of a host: its PID, its start time in clock ticks, and its command line.
// It leaves out a process that ends meanwhile, and a child that has not called exec yet, which still has its parent's command line.
// After the name, the flags are the 7th field of stat, and the start time is the 20th. The flag 64 is PF_FORKNOEXEC.
const listProcesses = `for p in /proc/[0-9]*; do
  stat=$(cat $p/stat) && command=$(tr '\0\n' '  ' <$p/cmdline) || continue
  set -- ${stat##*) }
  [ $(($7 & 64)) != 0 ] || echo "${p#/proc/} ${20} ${command% }"
done 2>/dev/null`

func TestTheListOfProcessesHasNoneThatHasEndedOrHasOnlyForked(t *testing.T) {
	dir := t.TempDir()
	// Process 3 has ended altogether, and process 4 after its stat was read.
	const fill = `mkdir 1 2 3 4
stat() { echo "$1 (a) b) S 0 0 0 0 0 $2 0 0 0 0 0 0 0 0 0 0 0 0 777 0" >$1/stat; }
stat 1 4194560; stat 2 4194368; stat 4 0
printf 'slipway\0agent\0run\0' | tee 1/cmdline >2/cmdline
`
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", fill+strings.ReplaceAll(listProcesses, "/proc/", "./"))
	cmd.Dir = dir
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != "1 777 slipway agent run\n" {
		t.Errorf("got %q: %v", got, err)
	}
}
