package service

import (
	"errors"
	"testing"

	"slipway.dev/slipway/internal/service/preview"
	"slipway.dev/slipway/pkg/drivers"
)

func TestJudgeAssumesTheWorstOfAChangeWithNoPlan(t *testing.T) {
	const running = "{driver: native, phase: Ready, version: v1.34.3, observedGeneration: 1, appliedSpecHash: x}"
	unknown := errors.New("the state cannot be read")
	for _, test := range []struct {
		name, status, edit string
		cause, err         error
		destructive        bool
	}{
		{"a pool shrinks", running, "pools: [{name: w, replicas: 2}]", unknown, nil, true},
		{"a pool grows", running, "pools: [{name: w, replicas: 6}]", unknown, nil, false},
		{"a pool grows in the spec, to less than it has", running, "pools: [{name: w, replicas: 4}]", unknown, nil, true},
		{"a pool grows during an upgrade", running, "version: v1.35.0, pools: [{name: w, replicas: 6}]", unknown, nil, true},
		{"a cluster with no machines yet", "{phase: Pending}", "pools: []", unknown, nil, false},
		{"a spec that the server refuses", running, "pools: []", drivers.ErrInvalidConfig, ErrInvalid, false},
		{"a downgrade", running, "version: v1.33.4", unknown, ErrInvalid, false},
		{"another network", running, "network: {domain: other}", unknown, ErrInvalid, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			before := c.Create("Cluster", "a", "spec: {version: v1.34.3, pools: [{name: w, replicas: 3}]}, status: "+test.status)
			c.Create("MachineDeployment", "a-w", "spec: {replicas: 5}", before)
			after := c.Patch("Cluster", "a", "spec: {"+test.edit+"}")
			p := &Proposal{by: s.proposer(), Edits: []preview.Edit{{Before: before, After: after}}}
			plan, err := p.judge(t.Context(), preview.Outline(p.Edits, test.cause))
			wantError(t, err, test.err, "")
			if plan.Destructive != test.destructive || plan.Disruptive != test.destructive {
				t.Errorf("destructive is %t and disruptive is %t, want %t", plan.Destructive, plan.Disruptive, test.destructive)
			}
		})
	}
}
