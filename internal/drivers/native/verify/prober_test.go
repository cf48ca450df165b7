package verify

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/kube/health"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestOnlyAChangeToARunningClusterIsVerified(t *testing.T) {
	for name, c := range map[string]struct {
		prepare  func(*model.Cluster)
		verified bool
	}{
		"a change":         {func(*model.Cluster) {}, true},
		"the applied spec": {func(c *model.Cluster) { c.State.AppliedConfig = model.Digest(c.Request.Config) }, false},
		"a creation":       {func(c *model.Cluster) { c.State.Version = "" }, false},
		"a rollback":       {func(c *model.Cluster) { c.Request.Fallback = true }, false},
		"a restore":        {func(c *model.Cluster) { c.State.Restore = &model.Restore{} }, false},
	} {
		cluster, _ := fake.Cluster()
		c.prepare(cluster)
		if got := (Prober{Cluster: cluster}).Change() != nil; got != c.verified {
			t.Errorf("%s: verified is %t", name, got)
		}
	}
}

func TestAChangeThatIsUnprovenOnAServerKeepsItsBaselineAndIsNotConcluded(t *testing.T) {
	for shape, unproven := range map[string]bool{"shape": false, model.Restarting: true} {
		c, _ := fake.Cluster(fake.Server("a", fake.Unsynced, func(n *model.Node) { n.Shape = shape }))
		c.State.Verification = &model.Verification{Config: "an earlier change", Gate: health.Gate{Required: RoutineChecks}}
		out, err := Prober{Cluster: c}.Conclude(t.Context(), false)
		if kept := len(c.State.Verification.Required) > 0; err != nil || kept != unproven || out.Done() == unproven {
			t.Errorf("%s: the baseline is kept: %t: %+v: %v", shape, kept, out, err)
		}
	}
}
