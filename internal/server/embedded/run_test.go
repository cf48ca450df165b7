package embedded

import (
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
)

func TestAProcessThatKeptEndingGetsOneMoreTry(t *testing.T) {
	for name, c := range map[string]struct {
		next  agentapi.ProcessStatus
		fails bool
	}{
		"and runs":       {agentapi.ProcessStatus{Crashes: 5, Healthy: true}, false},
		"and ends again": {agentapi.ProcessStatus{Crashes: 6}, true},
	} {
		looks := []agentapi.ProcessStatus{{Crashes: 5}, {Crashes: 5}, c.next}
		err := await(t.Context(), "logs", func() (now []agentapi.ProcessStatus, _ error) {
			now, looks = looks[:1], looks[1:]
			now[0].Name = Server
			return now, nil
		}, func(string) {})
		if (err != nil) != c.fails || len(looks) > 0 {
			t.Errorf("%s: the result is %v, with %d looks left", name, err, len(looks))
		}
	}
}
