package observe

import (
	"errors"
	"sync"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestTheRootCauseComesFirst(t *testing.T) {
	m, dead := fake.Server, fake.DeadEtcd
	empty := func(n *model.Node) { n.Status.HasEtcdData = false }
	restarting := func(n *model.Node) { n.Shape = model.Restarting }
	for name, c := range map[string]struct {
		nodes model.Nodes
		want  string
	}{
		"healthy":              {model.Nodes{m("a"), m("b")}, ""},
		"a process is down":    {model.Nodes{m("a", dead), m("b")}, "ProcessUnhealthy"},
		"a change restarts it": {model.Nodes{m("a", dead, restarting)}, ""},
		"its data is gone":     {model.Nodes{m("a", dead, empty), m("b")}, "EtcdDataLost"},
		"the quorum is lost":   {model.Nodes{m("a", dead), m("b", fake.Silent)}, "EtcdNoQuorum AgentUnreachable"},
	} {
		cluster, _ := fake.Cluster(c.nodes...)
		o := Observer{Cluster: cluster}
		o.Space.Cluster, o.Space.Jobs = cluster, &sync.Map{}
		if got := fake.Reasons(o.machineWaits(t.Context(), apiView{err: errors.New("no API")}, "")); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestExpiringCAsNeedAttentionOnlyShortlyBeforeTheyExpire(t *testing.T) {
	c, _ := fake.Cluster()
	c.State.PKI = &nodeconfig.PKI{}
	for months, attention := range map[int]bool{10: false, 2: true} {
		seen := drivers.Observation{AuthoritiesExpire: c.Now.AddDate(0, months, 0)}
		warnings(c, &seen)
		if len(seen.Waits) != 1 || seen.Waits[0].NeedsAttention != attention || seen.Waits[0].Command != "slipway rotate-certs a --ca -n shop" {
			t.Errorf("%d months before: %+v", months, seen.Waits)
		}
	}
}
