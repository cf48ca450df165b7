package machinegroup

import (
	"slices"
	"time"

	"slipway.dev/slipway/internal/controllers/guards"
	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// MemberStatus returns what a cluster's engine reports about a Machine. The cluster may be nil.
func MemberStatus(cluster *v1.Cluster, name string) v1.MemberStatus {
	if cluster != nil {
		if i := slices.IndexFunc(cluster.Status.Members, func(m v1.MemberStatus) bool { return m.Name == name }); i >= 0 {
			return cluster.Status.Members[i]
		}
	}
	return v1.MemberStatus{Name: name}
}

// Members converts the Machines of a ControlPlane to the input of package rollout.
func (e Env) Members(cluster *v1.Cluster, plane *v1.ControlPlane, machines []*v1.Machine) (views []rollout.Machine, members []rollout.Member) {
	views, _ = e.View(machines, 0)
	for i, view := range views {
		status := MemberStatus(cluster, view.Name)
		up := status.Etcd == v1.EtcdVoter || status.Etcd == v1.EtcdLeader
		// A deleted Machine can outlive its etcd member, for example when local volumes block its deletion.
		left := view.Deleting && !listed(cluster, view.Name)
		member := rollout.Member{
			Machine: view, Outdated: machines[i].Labels[LabelTemplateHash] != Hash(plane.Spec.Template),
			Healthy: status.Healthy && view.Ready, Confirmed: status.Joined,
			Voter: status.Joined || up || view.Joined && status.Etcd == "" && !left,
			Up:    up, Leader: status.Etcd == v1.EtcdLeader,
		}
		if status.FailedSince != nil {
			member.FailedSince = status.FailedSince.Time
		}
		members = append(members, member)
	}
	return views, members
}

func listed(cluster *v1.Cluster, name string) bool {
	return cluster != nil && slices.ContainsFunc(cluster.Status.Members, func(m v1.MemberStatus) bool { return m.Name == name })
}

// Restoring reports whether a cluster is being restored from a snapshot. The cluster may be nil.
func Restoring(cluster *v1.Cluster) bool {
	return cluster != nil && cluster.Status.Operation == v1.OperationRestore
}

// RolloutHold returns what a rollout must wait for before it replaces another machine, and when to check again.
func (e Env) RolloutHold(cluster *v1.Cluster) (what string, again time.Duration) {
	if Restoring(cluster) {
		return "the restore", 0
	}
	if opens := guards.WindowOpens(cluster.Windows(), e.Clock.Now()); !opens.IsZero() {
		return guards.WindowWait(cluster.Windows(), e.Clock.Now()), min(opens.Sub(e.Clock.Now()), time.Minute)
	}
	return "", 0
}
