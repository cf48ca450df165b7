package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/drivers/rollout"
)

type nodeTrait func(*rollout.Node)

func server(traits ...nodeTrait) rollout.Node {
	return nodeWith(rollout.Node{Etcd: true, ControlPlane: true, EtcdHealthy: true, APIServerHealthy: true, EtcdUp: true, Seat: quorum.Voter}, traits)
}

func worker(traits ...nodeTrait) rollout.Node {
	return nodeWith(rollout.Node{Worker: true, Pool: "p", MaxUnavailable: 2}, traits)
}

func nodeWith(n rollout.Node, traits []nodeTrait) rollout.Node {
	n.Joined, n.Synced, n.Ready = true, true, true
	for _, apply := range traits {
		apply(&n)
	}
	return n
}

func isDue(n *rollout.Node)  { n.Outdated, n.Unsent, n.Synced, n.Drains = true, true, false, n.Worker }
func isSent(n *rollout.Node) { n.Sent, n.Unsent, n.Restarting = true, false, true }
func isDead(n *rollout.Node) {
	n.EtcdHealthy, n.APIServerHealthy, n.EtcdUp, n.Ready = false, false, false, false
}
func isNew(n *rollout.Node)     { n.Joined, n.Synced = false, false }
func isLeaving(n *rollout.Node) { n.Deleting, n.Leaving = true, true }

func describeTurn(turn rollout.Turn) string {
	switch r := turn.Refusal; {
	case turn.Held:
		return fmt.Sprint("held ", turn.Next)
	case r == nil:
		return fmt.Sprint(turn.Next)
	case r.Unseen != "":
		return r.Unseen
	case len(r.Unhealthy) > 0:
		return fmt.Sprint("unhealthy ", r.Unhealthy)
	default:
		return fmt.Sprint("unavailable ", r.Unavailable)
	}
}

func TestWhoseTurnItIsInPlace(t *testing.T) {
	type nodes = []rollout.Node
	s, w := server, worker
	unsent := func(n *rollout.Node) { n.Unsent = true }
	maintained := func(n *rollout.Node) { n.Maintenance = true }
	unregistered := func(n *rollout.Node) { n.Unregistered, n.Ready = true, false }
	expiring := func(n *rollout.Node) { n.Expiring = true }
	unseen := func(n *rollout.Node) { n.Unseen = "unreachable" }
	otherPool := func(n *rollout.Node) { n.Pool = "q" }
	seat := func(seat quorum.Seat) nodeTrait { return func(n *rollout.Node) { n.Seat = seat } }
	for name, c := range map[string]struct {
		nodes nodes
		hold  bool
		want  string
	}{
		"nothing is outdated":                        {nodes{s(), w()}, true, "[]"},
		"one server goes before the workers":         {nodes{s(isDue), s(isDue), w(isDue)}, false, "[0]"},
		"a turn that has begun comes first":          {nodes{s(isDue), s(isDue, isSent)}, false, "[1]"},
		"a dead server goes before a healthy one":    {nodes{s(isDue), s(isDue, isDead), s()}, false, "[1]"},
		"a dead server blocks the others":            {nodes{s(isDue), s(isDead), s()}, false, "unhealthy [1]"},
		"a dead server blocks the workers":           {nodes{s(isDead), w(isDue)}, false, "unhealthy [0]"},
		"a server in maintenance blocks servers":     {nodes{s(isDue), s(maintained)}, false, "unhealthy [1]"},
		"a server in maintenance blocks no worker":   {nodes{s(maintained), w(isDue)}, false, "[1]"},
		"a healthy new voter":                        {nodes{s(isDue), s(isNew)}, false, "[0]"},
		"a dead new voter":                           {nodes{s(isDue), s(isNew, isDead)}, false, "unhealthy [1]"},
		"a new voter that is about to restart":       {nodes{s(isDue), s(isNew, unsent)}, false, "unhealthy [1]"},
		"a dead learner":                             {nodes{s(isDue), s(isNew, isDead, seat(quorum.Learner))}, false, "[0]"},
		"a dead voter that is leaving":               {nodes{s(isDue), s(isLeaving, isDead)}, false, "unhealthy [1]"},
		"a dead machine that has left etcd":          {nodes{s(isDue), s(isLeaving, isDead, seat(quorum.Outside))}, false, "[0]"},
		"the first worker goes alone":                {nodes{w(isDue), w(isDue), w(isDue)}, false, "[0]"},
		"then the budget is used":                    {nodes{w(), w(isDue), w(isDue), w(isDue)}, false, "[1 2]"},
		"one pool goes at a time":                    {nodes{w(), w(isDue), w(isDue, otherPool)}, false, "[1]"},
		"a rollout's machine draws on the budget":    {nodes{w(), w(isDue), w(isDue), w(isLeaving)}, false, "[1]"},
		"the budget is used up":                      {nodes{w(isDue), w(isDead), w(maintained)}, false, "unavailable [1 2]"},
		"another pool's machines do not count":       {nodes{w(isDue), w(isDead, otherPool), w(isDead, otherPool)}, false, "[0]"},
		"an unseen Node does not count as available": {nodes{w(isDue), w(unseen)}, false, "unreachable"},
		"a worker without a Node goes first":         {nodes{w(isDue), w(isDue, unregistered)}, false, "[1]"},
		"a hold stops the roll":                      {nodes{s(isDue), w(isDue)}, true, "held []"},
		"a hold lets a turn end":                     {nodes{w(isDue, isSent), w(isDue)}, true, "held [0]"},
		"a hold lets certificates be renewed":        {nodes{s(isDue), s(isDue, expiring)}, true, "[1]"},
		"a hold lets a Node be registered":           {nodes{w(isDue), w(isDue, unregistered)}, true, "[1]"},
	} {
		if got := describeTurn(rollout.InPlace{Nodes: c.nodes, Hold: c.hold}.NextTurn()); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func randomCluster(random *rand.Rand) (nodes []rollout.Node) {
	for range 1 + random.IntN(5) {
		nodes = append(nodes, server(isDue))
	}
	for pool := range 1 + random.IntN(3) {
		limit := random.IntN(4)
		for range 1 + random.IntN(6) {
			nodes = append(nodes, worker(isDue, func(n *rollout.Node) { n.Pool, n.MaxUnavailable = fmt.Sprint(pool), limit }))
		}
	}
	return nodes
}

// checkStart says which rule it would break to start a node's turn now.
func checkStart(nodes []rollout.Node, i int) string {
	n, down := nodes[i], 0
	for j, other := range nodes {
		switch {
		case j == i:
		case other.Etcd && !other.EtcdUp && (n.Worker || n.EtcdUp):
			return "a server is down"
		case other.Etcd && other.Outdated && n.Worker:
			return "a worker gets ahead of the control plane"
		case other.Worker && n.Worker && other.Pool == n.Pool && !other.Ready:
			down++
		}
	}
	if down >= max(n.MaxUnavailable, 1) {
		return "the pool's budget is used up"
	}
	return ""
}

func TestAnInPlaceRollKeepsItsRulesAndEndsWhateverFailsMeanwhile(t *testing.T) {
	const faultySteps, allSteps = 40, 400
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := randomCluster(random)
		for step := range allSteps {
			hold := step < faultySteps && random.IntN(5) == 0
			for _, i := range (rollout.InPlace{Nodes: nodes, Hold: hold}).NextTurn().Next {
				if nodes[i].Sent {
					continue
				}
				if broken := checkStart(nodes, i); broken != "" || hold {
					t.Fatalf("seed %d, step %d: node %d starts under hold=%t: %s", seed, step, i, hold, broken)
				}
				isSent(&nodes[i])
				isDead(&nodes[i])
			}
			for i := range nodes {
				n := &nodes[i]
				switch {
				case step < faultySteps && random.IntN(30) == 0:
					isDead(n)
				case random.IntN(2) == 0:
					n.EtcdHealthy, n.APIServerHealthy, n.EtcdUp, n.Ready = n.Etcd, n.Etcd, n.Etcd, true
					if n.Sent {
						n.Outdated, n.Restarting, n.Synced = false, false, true
					}
				}
			}
		}
		if i := slices.IndexFunc(nodes, func(n rollout.Node) bool { return n.Outdated }); i >= 0 {
			t.Fatalf("seed %d: node %d never had its turn", seed, i)
		}
	}
}

func TestAJoiningMemberIsNotRestartedWhileTheQuorumRestsOnIt(t *testing.T) {
	up, down := server(), server(func(n *rollout.Node) { n.EtcdUp = false })
	joining := func(n *rollout.Node) { n.Joined, n.Unsent, n.EtcdAnswers = false, true, true }
	learner := func(n *rollout.Node) { n.Seat, n.EtcdUp = quorum.Learner, false }
	silent := func(n *rollout.Node) { n.EtcdAnswers, n.EtcdUp = false, false }
	sent := func(n *rollout.Node) { n.Sent, n.Unsent = true, false }
	for name, c := range map[string]struct {
		nodes   []rollout.Node
		refused bool
	}{
		"all voters are up":         {[]rollout.Node{server(joining), up, up, up}, false},
		"it is the second member":   {[]rollout.Node{server(joining), up}, false},
		"one of four is down":       {[]rollout.Node{server(joining), down, up, up}, true},
		"one of five is down":       {[]rollout.Node{server(joining), down, up, up, up}, false},
		"it is about to get a vote": {[]rollout.Node{server(joining, learner), down, up, up}, true},
		"it does not run anyway":    {[]rollout.Node{server(joining, learner, silent), down, up, up}, false},
		"it has its node config":    {[]rollout.Node{server(joining, sent), down, up, up}, false},
	} {
		refusal := rollout.InPlace{Nodes: c.nodes}.RefuseJoining(0)
		if (refusal != nil) != c.refused || c.refused && !slices.Equal(refusal.Unhealthy, []int{1}) {
			t.Errorf("%s: the refusal is %+v", name, refusal)
		}
	}
}
