package supervisor

import (
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
)

func TestASuspendedProcessStaysDownWithoutACrashUntilItIsResumed(t *testing.T) {
	s, _ := start(t, t.TempDir(), script("p", "exec sleep 600"))
	before := until(t, s, 0, healthy)
	s.Suspend("p", "its database")
	down := until(t, s, 0, func(p agentapi.ProcessStatus) bool { return p.PID == 0 })
	if want := (agentapi.ProcessStatus{Name: "p", WaitingFor: "its database"}); down != want {
		t.Errorf("got %+v, want %+v", down, want)
	}
	s.Resume("p")
	after := until(t, s, 0, healthy)
	if after.PID == before.PID || after.Crashes != 0 || after.WaitingFor != "" {
		t.Errorf("it was %+v and is %+v", before, after)
	}
}
