package rollout

import (
	"slices"

	"slipway.dev/slipway/internal/drivers/native/quorum"
)

// Node is what an in-place roll knows of a machine.
type Node struct {
	Etcd, ControlPlane, Worker bool
	// Pool is the name of its pool, and MaxUnavailable that pool's limit as Limits resolves it.
	Pool           string
	MaxUnavailable int

	// Joined is true once a node config has worked on it. Synced is true while it runs the current one.
	Joined, Synced bool
	// Deleting is true once its Machine is being deleted, Leaving once it may be taken out of the cluster, and Gone once it has no Machine.
	Deleting, Leaving, Gone bool
	Maintenance             bool
	// Unregistered is true while its kubelet runs without a Node.
	Unregistered bool
	// Ready is true while its Node is. Unseen, if set, is why that is not known.
	Ready  bool
	Unseen string

	// EtcdHealthy and APIServerHealthy are about its processes. EtcdUp is true if its member has just served a read.
	EtcdHealthy, APIServerHealthy, EtcdUp bool
	// EtcdAnswers is true if its member has just answered, which a learner does too.
	EtcdAnswers bool
	Seat        quorum.Seat

	// Outdated is true if it has joined and its new node config restarts something. Drains is true if it is drained first.
	Outdated, Drains bool
	// Sent is true if it has its new node config. Unsent is true if there is one that it has not.
	Sent, Unsent bool
	// Restarting is true from when it was sent a node config that restarts something until one works.
	Restarting bool
	// Draining is true once its drain has begun.
	Draining bool
	// Expiring is true if its certificates expire too soon to wait for a hold.
	Expiring bool
}

func (n Node) core() bool    { return n.Etcd || n.ControlPlane }
func (n Node) staying() bool { return n.Joined && !n.Leaving && !n.Deleting }

// InPlace is a cluster whose machines are updated where they are, and not replaced. Its decisions name nodes by their index.
type InPlace struct {
	// Nodes are in the order of the roll.
	Nodes []Node
	// Hold is true while no further node may be disrupted.
	Hold bool
	// Unseen, if set, is why the cluster's Nodes cannot be read.
	Unseen string
}

// Turn is what an in-place roll does next.
type Turn struct {
	// Next are the nodes that may be drained and restarted now.
	Next []int
	// Held is true if all nodes that are outdated wait for the hold. Those whose turn had begun are in Next all the same.
	Held bool
	// Refusal, if set, is why no node may go.
	Refusal *Refusal
}

// Refusal says why a node must not be disrupted now. One of its causes is set.
type Refusal struct {
	Node int
	// Unhealthy holds an etcd or control-plane machine that must recover first.
	Unhealthy []int
	// Unavailable are the workers that use up the pool's disruption budget.
	Unavailable []int
	// Unseen is why it is not known how much of that budget is left.
	Unseen string
}

// NextTurn picks one etcd or control-plane machine, or as many workers of one pool as its disruption budget allows.
func (r InPlace) NextTurn() (turn Turn) {
	outdated := r.outdated()
	for _, i := range outdated {
		switch {
		case !r.underWay(i):
		case r.Nodes[i].core():
			return Turn{Next: []int{i}}
		default:
			turn.Next = append(turn.Next, i)
		}
	}
	due := slices.DeleteFunc(slices.Clone(outdated), r.held)
	if len(due) == 0 {
		turn.Held = len(outdated) > 0
		return turn
	}
	// One worker goes alone at first, so that a change which breaks workers breaks one.
	proven := slices.ContainsFunc(r.Nodes, func(n Node) bool { return !n.core() && n.Synced && n.staying() })
	var first *Refusal
	for _, i := range due {
		n := r.Nodes[i]
		if slices.Contains(turn.Next, i) {
			continue
		}
		behindRefusal := !n.core() && first != nil
		fitsTheTurn := len(turn.Next) == 0 || proven && r.mayAccompany(n, turn.Next)
		if behindRefusal || !fitsTheTurn {
			break
		}
		switch refusal := r.Refuse(i, turn.Next); {
		case refusal == nil && n.core():
			return Turn{Next: []int{i}}
		case refusal == nil:
			turn.Next = append(turn.Next, i)
		case first == nil:
			first = refusal
		}
	}
	if len(turn.Next) == 0 {
		turn.Refusal = first
	}
	return turn
}

// outdated returns the nodes that need a turn, the urgent ones first.
func (r InPlace) outdated() []int {
	var urgent, others []int
	for i, n := range r.Nodes {
		switch {
		case !n.Outdated:
		// The other workers may be waiting for one whose Node is missing, and only its next node config brings that back.
		case n.core() || n.Unregistered:
			urgent = append(urgent, i)
		default:
			others = append(others, i)
		}
	}
	return append(urgent, others...)
}

// underWay is true of a node whose turn has begun and may continue.
func (r InPlace) underWay(i int) bool {
	n := r.Nodes[i]
	begun := n.Restarting || n.Draining && !n.Maintenance
	return n.Sent || begun && r.unhealthyFor(i) < 0
}

// held is true of a node that waits for the hold. A worker without a Node runs nothing that could be disrupted.
func (r InPlace) held(i int) bool {
	n := r.Nodes[i]
	return r.Hold && !n.Expiring && (n.core() || !n.Unregistered)
}

// mayAccompany reports whether a node may have its turn together with some workers.
func (r InPlace) mayAccompany(n Node, workers []int) bool {
	return !n.core() && n.Pool == r.Nodes[workers[0]].Pool && room(n.MaxUnavailable, len(workers)) > 0
}

// Refuse says why a node must not be restarted, or drained if it Drains, together with some others. It returns nil if it may.
func (r InPlace) Refuse(i int, together []int) *Refusal {
	n := r.Nodes[i]
	if other := r.unhealthyFor(i); other >= 0 {
		return &Refusal{Node: i, Unhealthy: []int{other}}
	}
	if !n.Drains || n.Maintenance || n.Unregistered || !n.Worker {
		return nil
	}
	if r.Unseen != "" {
		return &Refusal{Node: i, Unseen: r.Unseen}
	}
	// Machines that a rollout is replacing draw on the same budget.
	var unavailable []int
	for j, other := range r.Nodes {
		switch {
		case j == i || !other.Worker || !other.Joined || other.Gone || other.Pool != n.Pool:
		case other.Unseen != "":
			return &Refusal{Node: i, Unseen: other.Unseen}
		case !other.staying() || other.Maintenance || slices.Contains(together, j) || !other.Ready:
			unavailable = append(unavailable, j)
		}
	}
	if room(n.MaxUnavailable, len(unavailable)) > 0 {
		return nil
	}
	return &Refusal{Node: i, Unavailable: unavailable}
}

// unhealthyFor returns a machine that is down in a role which a restart of the node would weaken further, or -1.
// A worker waits for all such machines, because it must not get ahead of the control plane.
func (r InPlace) unhealthyFor(i int) int {
	if other := r.unsteadyMember(i); other >= 0 {
		return other
	}
	n := r.Nodes[i]
	for j, other := range r.Nodes {
		if j == i || !other.Joined || other.Leaving {
			continue
		}
		away := other.Maintenance && n.core()
		etcdDown := other.Etcd && (!other.EtcdHealthy || away)
		apiServerDown := other.ControlPlane && (!other.APIServerHealthy || away)
		if etcdDown && (!n.core() || n.EtcdHealthy) || apiServerDown && (!n.core() || n.APIServerHealthy) {
			return j
		}
	}
	return -1
}

// unsteadyMember returns an etcd member beside which a restart of the node could cost the quorum, or -1.
// A voter counts from its promotion to its removal, also while its machine has not joined yet or is leaving.
func (r InPlace) unsteadyMember(i int) int {
	if !r.Nodes[i].EtcdUp {
		return -1
	}
	for j, other := range r.Nodes {
		if j == i || !other.Etcd {
			continue
		}
		// A machine that has not joined gets a new node config without waiting for a turn, unless RefuseJoining stops that.
		restartsNow := !other.Joined && other.Unsent
		if other.Seat == quorum.Voter && !other.EtcdUp || other.Seat != quorum.Outside && restartsNow {
			return j
		}
	}
	return -1
}

// RefuseJoining says why a machine that has not joined must not be sent another node config now. It returns nil if it may.
// Such a machine takes no turn, but the quorum can rest on its member. A learner counts as a voter, because it may be promoted at any moment.
func (r InPlace) RefuseJoining(i int) *Refusal {
	n := r.Nodes[i]
	if n.Joined || !n.Unsent || n.Seat == quorum.Outside || !n.EtcdAnswers {
		return nil
	}
	var up, down []int
	for j, other := range r.Nodes {
		switch {
		case j == i || other.Seat != quorum.Voter:
		case other.EtcdUp:
			up = append(up, j)
		default:
			down = append(down, j)
		}
	}
	// With one other voter there is no quorum without this one either, but waiting would not change that.
	if len(down) == 0 || len(up) >= quorum.Majority(len(up)+len(down)+1) {
		return nil
	}
	return &Refusal{Node: i, Unhealthy: down[:1]}
}
