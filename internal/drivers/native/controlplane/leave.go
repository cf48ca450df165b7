package controlplane

import (
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// A machine leaves in this order: its snapshots are handed over, the other nodes stop using it, its API server
// stops, it hands on etcd's leadership, it is removed from etcd, and it has left.

const awaitReplacement = "Nothing while a replacement starts. If none does, correct the control plane's machine config, or give it another host."

// Retires is true of a leaving machine that is now to get a node config without an API server.
func Retires(c *model.Cluster, n *model.Node) bool {
	return n.Leaving() && mustSignOff(n) && !refuseToStop(c, n).Exists()
}

// Dismiss reports the machines that have left, and says what the others that are leaving wait for.
func Dismiss(c *model.Cluster) (out model.Outcome) {
	for _, n := range c.Nodes {
		var obstacle model.Obstacle
		switch {
		case c.State.Restore != nil && n.Core() && n.Member.Leaving && n.Member.ID != c.State.Founder && n.EtcdPeers == "":
			// It is no member of the restored etcd.
			obstacle.What = n.SnapshotWait
		case !n.Leaving():
			if n.EtcdWait != "" {
				n.Wait(n.EtcdWait)
			}
			continue
		case !n.Gone && !n.Member.Drained:
			// The provider's report that an instance is gone does not take it out of etcd; the deletion of its Machine does.
			continue
		case n.Core():
			obstacle = refuseRetirement(c, n)
			if !obstacle.Exists() && n.Has(v1.RoleEtcd) && c.Etcd.Seat(n) != quorum.Outside {
				obstacle.What = "its removal from etcd"
			}
		}
		switch what := out.Report(obstacle); {
		case what == "":
			n.Result.Left, n.Result.WaitingFor, n.Result.Err = true, "", nil
		case n.Gone || n.Result.Err != nil:
			// The cluster waits in its place. One that is gone is no member to report on,
			// and one that has failed is on hold in the next step, which lets it leave.
			out.Wait(n.Key() + ": " + what)
		default:
			n.Wait(what)
		}
	}
	return out
}

// refuseRetirement says why a leaving machine cannot be taken out of etcd yet.
func refuseRetirement(c *model.Cluster, n *model.Node) model.Obstacle {
	if refusal := refuseToStop(c, n); refusal.Exists() {
		return refusal
	}
	// A machine that has failed to apply the node config without an API server does not stay for it.
	if mustSignOff(n) && !n.Member.Hold {
		return model.Obstacle{What: "its API server to stop"}
	}
	return model.Obstacle{}
}

// refuseToStop says why a leaving machine must keep serving.
func refuseToStop(c *model.Cluster, n *model.Node) model.Obstacle {
	if c.New() {
		return model.Obstacle{}
	}
	if refusal := refuseRemoval(c, n); refusal.Exists() {
		return refusal
	}
	if n.SnapshotWait != "" {
		return model.Obstacle{What: n.SnapshotWait}
	}
	return stillNeeded(n, c.Nodes)
}

// refuseRemoval says why etcd cannot do without a machine.
func refuseRemoval(c *model.Cluster, n *model.Node) model.Obstacle {
	switch {
	case !n.Has(v1.RoleEtcd):
		return model.Obstacle{}
	case c.Etcd == nil:
		// Observe explains that.
		return model.Obstacle{What: "etcd to have a quorum: no member can be removed without one"}
	case c.Etcd.Seat(n) == quorum.Outside:
		return model.Obstacle{}
	}
	obstacle := model.Obstacle{What: quorum.RefuseRemoval(c.Etcd.Members, n.Key())}
	if !obstacle.Exists() {
		return obstacle
	}
	down := slices.DeleteFunc(quorum.Down(c.Etcd.Members), func(key string) bool { return key == n.Key() })
	if len(down) == 0 {
		message := fmt.Sprintf("machine %s is being deleted, but it is the last etcd member, and the cluster's data would go with it", n.Name)
		obstacle.Wait = v1.Wait{Reason: "LastEtcdMember", Machine: n.Name, Message: message, Remedy: awaitReplacement}
		return obstacle
	}
	switch other := withKey(c.Nodes, down[0]); {
	case other == nil:
		// Slipway removes no voter that belongs to no Machine.
		message := fmt.Sprintf("etcd has the member %s, which belongs to no Machine and counts as down", down[0])
		obstacle.Wait = v1.Wait{Reason: "ForeignEtcdMember", Message: message, NeedsAttention: true, Remedy: "Remove it with `etcdctl member remove`."}
	case !other.Gone && !other.Member.Leaving:
		message := fmt.Sprintf("machine %s cannot leave, because etcd would lose its quorum while the member on machine %s is down", n.Name, other.Name)
		obstacle.Wait = model.RepairOrDelete("EtcdQuorumAtRisk", message, other)
	}
	return obstacle
}

// stillNeeded says why the other machines cannot do without a leaving one.
func stillNeeded(n *model.Node, all model.Nodes) model.Obstacle {
	// etcd adds no member while one is down, so a dead one must not wait for its replacement.
	if n.Lost() || !n.Joined() || n.Has(v1.RoleEtcd) && !n.Serves() {
		return model.Obstacle{}
	}
	if n.Has(v1.RoleControlPlane) && !retired(n) && !canSpare(n, all, nodeconfig.APIServer) {
		return awaitsReplacement(n, "API server")
	}
	if n.Has(v1.RoleEtcd) && !retired(n) && !canSpare(n, all, nodeconfig.Etcd) {
		return awaitsReplacement(n, "etcd member")
	}
	for _, other := range all {
		if n.Serves() && behind(other) && (n.Has(v1.RoleControlPlane) || other.Has(v1.RoleControlPlane)) {
			return model.Obstacle{What: other.Name + " to stop using it"}
		}
	}
	return model.Obstacle{}
}

func awaitsReplacement(n *model.Node, component string) model.Obstacle {
	return model.Obstacle{What: "a replacement to have a healthy " + component, Wait: v1.Wait{
		Reason:  "AwaitingReplacement",
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is being deleted, but keeps running until a machine that stays has a healthy %s", n.Name, component),
		Remedy:  awaitReplacement,
	}}
}

// canSpare reports whether other machines run a process well enough for a leaving one to stop it. One that stays is enough.
// If all are being deleted, the last two wait for a replacement, and the others go first, since it may need their hosts or quota.
func canSpare(n *model.Node, all model.Nodes, process string) bool {
	const keptUntilReplaced = 2
	position := slices.Index(all, n)
	kept := 0
	for i, other := range all {
		switch {
		case other == n || !other.Joined() || !other.Process(process).Healthy:
		case other.Staying():
			return true
		case i > position || !other.Leaving():
			kept++
		}
	}
	return kept >= keptUntilReplaced
}

// retired is true of a control-plane machine that has applied the node config without an API server.
func retired(n *model.Node) bool {
	return n.Has(v1.RoleControlPlane) && n.Status != nil && n.Status.Applied && n.Process(nodeconfig.APIServer).Name == ""
}

// mustSignOff is true while a leaving machine runs an API server that can take itself out of the kubernetes Service.
// Beside a dead etcd member it cannot, and its entry expires.
func mustSignOff(n *model.Node) bool {
	return n.Process(nodeconfig.APIServer).PID != 0 && (n.EtcdUp() || !n.Has(v1.RoleEtcd))
}

// behind is true of a node that works and has yet to learn which machines serve.
// One that has its node config knows them, although that may not be confirmed yet.
func behind(n *model.Node) bool {
	return !n.HasConfig() && n.Joined() && !n.Synced && !n.Leaving() && !n.Member.Hold && n.Healthy()
}
