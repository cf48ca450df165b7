package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// restarting is the Shape of a node from when it is sent a plan that restarts
// something until a plan works. No plan has it, so going back takes a turn too.
const restarting = "restarting"

// vital maps a role to the process that the cluster needs it for.
var vital = map[v1.Role]string{v1.RoleEtcd: nodeconfig.Etcd, v1.RoleControlPlane: nodeconfig.APIServer}

// disrupts is true if a joined node's plan would restart something that works.
func (n *node) disrupts() bool {
	return n.plan != nil && n.joined() && !n.leaving() && n.shape != n.Shape
}

// nextToRoll picks the nodes whose processes may be restarted, or says what keeps all from it.
func (c *cluster) nextToRoll(ctx context.Context) (next []*node, blocked string) {
	next, refusal := c.takeTurns(ctx)
	unstored := false
	for _, n := range next {
		unstored = n.noteWhatIsDown() || unstored
	}
	if unstored {
		c.next("the next machine's turn")
		return nil, ""
	}
	return next, c.report(refusal)
}

// takeTurns picks one etcd or control-plane machine, or as many workers of one pool as its budget allows.
func (c *cluster) takeTurns(ctx context.Context) (next []*node, blocked obstacle) {
	due := c.where((*node).disrupts)
	// The other workers may be waiting for one whose Node is missing, and only its next plan brings that back.
	urgent := func(n *node) bool { return n.core() || n.lacksNode() }
	others := slices.DeleteFunc(slices.Clone(due), urgent)
	due = append(slices.DeleteFunc(due, func(n *node) bool { return !urgent(n) }), others...)
	for _, n := range due {
		underWay := n.status.NodeConfigHash == n.plan.Hash() || (n.Shape == restarting || !n.DrainSince.IsZero() && !n.Maintenance) && c.inTheWayOf(n) == nil
		if underWay && n.core() {
			return []*node{n}, obstacle{}
		} else if underWay {
			next = append(next, n)
		}
	}
	waiting := len(due)
	if due = slices.DeleteFunc(due, c.holds); len(due) == 0 && waiting > 0 {
		return next, obstacle{what: c.request.Hold}
	}
	// One worker goes alone at first, so that a change which breaks workers breaks one.
	proven := c.some(func(n *node) bool { return !n.core() && n.Synced && n.staying() })
	for _, n := range due {
		if slices.Contains(next, n) {
			continue
		}
		if !n.core() && blocked.exists() || len(next) > 0 && (n.core() || !proven || n.member.Budget.Pool != next[0].member.Budget.Pool || len(next) >= n.member.Budget.MaxUnavailable) {
			break
		}
		refusal := c.disruptionObstacle(ctx, n, next, c.drains(n))
		if !refusal.exists() && n.core() {
			return []*node{n}, obstacle{}
		} else if !refusal.exists() {
			next = append(next, n)
		} else if !blocked.exists() {
			blocked = refusal
		}
	}
	if len(next) > 0 {
		return next, obstacle{}
	}
	c.told.Blocked = blocked.exists()
	return nil, blocked
}

// holds is true if a node waits for the request's Hold. Going back does not, nor do certificates in the last tenth of their life.
// Nor does a worker without a Node, which runs nothing that could be disrupted.
func (c *cluster) holds(n *node) bool {
	if !n.core() && n.lacksNode() {
		return false
	}
	return c.request.Hold != "" && (!c.request.Fallback || !c.state.Rolled) && c.busy() == "" && n.Expires.Sub(c.now) >= n.Lifetime/10
}

// refuseDisruption says what must happen before a node is restarted or drained beside some others, or "".
func (c *cluster) refuseDisruption(ctx context.Context, n *node, beside []*node, drain bool) string {
	return c.report(c.disruptionObstacle(ctx, n, beside, drain))
}

func (c *cluster) disruptionObstacle(ctx context.Context, n *node, beside []*node, drain bool) obstacle {
	if other := c.inTheWayOf(n); other != nil {
		return blockedBy(other, "the restart of machine "+n.Name, fmt.Sprintf("%s to be healthy before %s is restarted", other.Name, n.Name))
	}
	if !drain || n.Maintenance || n.lacksNode() || !n.has(v1.RoleWorker) {
		return obstacle{}
	}
	client, err := c.workload()
	if err != nil {
		return obstacle{what: "the API server: " + err.Error()}
	}
	// Rollouts draw on the same budget.
	var away []string
	var first *node
	for _, other := range c.nodes {
		if other == n || !other.has(v1.RoleWorker) || !other.joined() || other.gone || other.member.Budget.Pool != n.member.Budget.Pool {
			continue
		}
		registered, err := client.Node(ctx, other.Name)
		if err != nil {
			return obstacle{what: "the API server: " + err.Error()}
		}
		if !other.staying() || other.Maintenance || slices.Contains(beside, other) || registered == nil || !workload.Ready(registered) {
			away, first = append(away, other.Name), cmp.Or(first, other)
		}
	}
	if len(away) < max(n.member.Budget.MaxUnavailable, 1) {
		return obstacle{}
	}
	what := fmt.Sprintf("%s to be in service, or gone, before %s is drained", conditions.List(away, ", "), n.Name)
	return blockedBy(first, "the drain of machine "+n.Name, what)
}

// inTheWayOf returns a machine that is down in a role which a restart of the node would weaken
// further. A worker waits for all of them, since it must not get ahead of the control plane.
func (c *cluster) inTheWayOf(n *node) *node {
	if other := c.unsteadyMember(n); other != nil {
		return other
	}
	for _, other := range c.nodes {
		for role, process := range vital {
			down := other != n && other.has(role) && other.joined() && !other.leaving() && (!other.process(process).Healthy || other.Maintenance && n.core())
			if down && (!n.core() || n.process(process).Healthy) {
				return other
			}
		}
	}
	return nil
}

// unsteadyMember returns an etcd member beside which a restart of the node could cost the quorum.
// A voter counts from its promotion to its removal, also while its machine has not joined yet or is leaving.
func (c *cluster) unsteadyMember(n *node) *node {
	if c.etcd == nil || !n.etcdUp() {
		return nil
	}
	for _, other := range c.where(func(other *node) bool { return other != n && other.has(v1.RoleEtcd) }) {
		seat := c.etcd.seat(other)
		// A machine that has not joined gets a new node config without waiting for a turn.
		restartsNow := !other.joined() && other.plan != nil && other.status.NodeConfigHash != other.plan.Hash()
		if seat == quorum.Voter && !other.etcdUp() || seat != quorum.Outside && restartsNow {
			return other
		}
	}
	return nil
}

// annotationCordoned marks a Node that Slipway has cordoned. One that a person has is left so.
const annotationCordoned = "slipway.dev/cordoned"

func cordon(registered *corev1.Node) {
	if !registered.Spec.Unschedulable {
		registered.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&registered.ObjectMeta, annotationCordoned, "true")
	}
}

// drain takes one round, and reports whether the node is empty.
func (c *cluster) drain(ctx context.Context, n *node) (done bool) {
	budget := n.member.Budget
	if len(budget.Hooks) > 0 {
		n.wait(c.report(preDrainHooks(n)))
		return false
	}
	if n.DrainSince.IsZero() {
		n.DrainSince = c.now
	}
	var obstacles []workload.Obstacle
	client, err := c.workload()
	if err == nil {
		err = client.EditNode(ctx, n.Name, cordon)
	}
	if apierrors.IsNotFound(err) {
		// Its Node has been deleted, so there is nothing to drain.
		return true
	}
	if err == nil && !budget.NoDrain {
		obstacles, err = client.Drain(ctx, n.Name)
	}
	switch {
	case err != nil:
		n.wait("its drain: " + err.Error())
	case len(obstacles) == 0, budget.DrainTimeout > 0 && c.now.Sub(n.DrainSince) > budget.DrainTimeout:
		return true
	default:
		n.wait(c.report(podsInTheWay(n, obstacles)))
	}
	return false
}

// uncordon puts a node back in service once it is Ready with a version, and reports whether it is.
func (c *cluster) uncordon(ctx context.Context, n *node, version string) bool {
	var registered *corev1.Node
	client, err := c.workload()
	if err == nil {
		registered, err = client.Node(ctx, n.Name)
	}
	switch {
	case n.DrainSince.IsZero() && (registered == nil || registered.Annotations[annotationCordoned] == ""):
		return true
	case err == nil && (registered == nil || !workload.Ready(registered) || !strings.HasPrefix(registered.Status.NodeInfo.KubeletVersion, version)):
		n.wait("its Node to be Ready with " + version)
		return false
	case err == nil:
		err = client.EditNode(ctx, n.Name, func(registered *corev1.Node) {
			if registered.Annotations[annotationCordoned] != "" {
				registered.Spec.Unschedulable = false
				delete(registered.Annotations, annotationCordoned)
			}
		})
	}
	if err != nil {
		n.wait("its Node to be uncordoned: " + err.Error())
		return false
	}
	n.DrainSince = time.Time{}
	return true
}
