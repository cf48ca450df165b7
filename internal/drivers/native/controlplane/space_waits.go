package controlplane

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"slipway.dev/slipway/internal/drivers/native/etcdspace"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// The reasons of the waits about etcd's size.
const (
	reasonEtcdNoSpace       = "EtcdNoSpace"
	reasonEtcdNearQuota     = "EtcdNearQuota"
	reasonEtcdDefragmenting = "EtcdDefragmenting"
)

// Observe adds the waits about etcd's size. It comes last in an observation, because the alarm is the cause of whatever else is seen.
func (s Space) Observe(seen *drivers.Observation) {
	c := s.Cluster
	space, _ := describeSpace(c)
	if space.NoSpace {
		record := c.State.EtcdSpace
		next := etcdspace.Next(space, record, c.Now).Action
		if c.Nodes.Some(s.Defragmenting) {
			// The member that is being defragmented does not answer, and is not down.
			space.Members = slices.DeleteFunc(space.Members, etcdspace.Down)
		}
		wait := noSpaceWait(c.Request.Cluster, space, record, next == etcdspace.Disarm)
		seen.Problem = wait.Message
		seen.Waits = slices.Insert(seen.Waits, 0, wait)
		seen.MaintenanceDue = seen.MaintenanceDue || next != etcdspace.None
	} else if member, found := space.Find(etcdspace.Member.NearlyFull); found {
		seen.Waits = append(seen.Waits, nearQuotaWait(c.Request.Cluster, member))
	}
}

func nearQuotaWait(cluster drivers.Ref, member etcdspace.Member) v1.Wait {
	quota := resource.NewQuantity(member.Quota, resource.BinarySI)
	return v1.Wait{
		Reason: reasonEtcdNearQuota, NeedsAttention: true,
		Message: fmt.Sprintf("etcd's database has reached %d%% of its quota of %s, and the cluster takes no writes once it is full",
			etcdspace.WarnPercent, quota),
		Remedy:  "Delete objects that are not needed, or raise " + quotaField + ".",
		Command: raiseQuotaCommand(cluster, member),
	}
}

const quotaField = nodeconfig.EtcdQuotaFlag + " in spec.components.etcd.args"

// noSpaceWait explains the NOSPACE alarm. fits is true if the database is below its quota again.
func noSpaceWait(cluster drivers.Ref, space etcdspace.Cluster, record etcdspace.Record, fits bool) v1.Wait {
	wait := v1.Wait{
		Reason: reasonEtcdNoSpace, NeedsAttention: true,
		Message: "etcd has reached its quota and raised the NOSPACE alarm, so the cluster takes no writes",
	}
	if record.Failure != "" {
		wait.Message += "; the last try at freeing space has failed on " + record.Failure
	}
	fullest := slices.MaxFunc(space.Members, func(a, b etcdspace.Member) int { return cmp.Compare(a.Size, b.Size) })
	down, anyDown := space.Find(etcdspace.Down)
	cramped, anyCramped := space.Find(etcdspace.Member.LacksDisk)
	switch {
	case space.OtherAlarm:
		wait.Remedy = "etcd has another alarm too, which disarming would clear. " +
			"Replace the member that `slipway node etcd alarms` names on an etcd machine, and then run `slipway node etcd disarm` there."
	case fits || !anyDown && !record.Exhausted:
		wait.NeedsAttention = false
		wait.Remedy = "Slipway defragments etcd, one member at a time, and disarms the alarm if the database is then below its quota."
	case anyDown:
		wait.Machine = down.Name
		wait.Remedy = "No member is defragmented or restarted while that of " + down.Name + " does not answer. Repair that machine, or delete its Machine."
	case anyCramped:
		wait.Machine = cramped.Name
		wait.Remedy = "Machine " + cramped.Name + " has no room for the copy of the database that a defragmentation writes. Free disk space there."
	case fullest.Revision == 0:
		wait.Remedy = "Raise " + quotaField + ", in a change of its own. " +
			"Deleting objects frees no space until a refresh updates this cluster's agent, which is too old to compact etcd."
		wait.Command = raiseQuotaCommand(cluster, fullest)
	default:
		wait.Remedy = "Delete objects that are not needed, which still works, or raise " + quotaField + " in a change of its own. " +
			"Slipway then disarms the alarm."
		wait.Command = raiseQuotaCommand(cluster, fullest)
	}
	return wait
}

// raiseQuotaCommand doubles the quota until the database is clear of the warning.
func raiseQuotaCommand(cluster drivers.Ref, member etcdspace.Member) string {
	higher := 2 * max(member.Quota, 1<<20)
	for member.Size >= higher/100*etcdspace.WarnPercent {
		higher *= 2
	}
	patch := fmt.Sprintf(`{"spec": {"components": {"etcd": {"args": {%q: "%d"}}}}}`, nodeconfig.EtcdQuotaFlag, higher)
	return remedy.Kubectl(cluster.Namespace, "patch", "clusters.slipway.dev", cluster.Name, "--type=merge", "-p", patch)
}

func defragmentingWait(machine string) v1.Wait {
	return v1.Wait{
		Reason: reasonEtcdDefragmenting, Machine: machine,
		Message: "etcd on machine " + machine + " is freeing space in its database",
		Remedy:  "Slipway defragments one member at a time. That takes longer the larger the database is.",
	}
}
