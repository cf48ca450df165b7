package history

import (
	"context"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Exception is a case in which Slipway deliberately waits for a user, although the spec is valid and etcd has a quorum.
type Exception string

// The exceptions.
const (
	// BrokeInItsRestart is a member that failed during its restart. That is indistinguishable from a change that broke etcd, so the change is
	// rolled back until someone retries it.
	BrokeInItsRestart Exception = "a member broke while a change restarted it"
	// OnlyCopyOnCrashedHost blocks a restore, which would otherwise delete a snapshot's only copy together with its machine.
	OnlyCopyOnCrashedHost Exception = "a restore waited for a crashed host with the only copy of a snapshot"
)

// helpInExceptions does what Slipway's status asks for in those cases.
func (r *Run) helpInExceptions(ctx context.Context) {
	for _, fault := range r.injected {
		if fault.member == "" || r.cluster.Clock.Since(r.lastEvent) < r.helpAfter || !r.quorumLost.IsZero() {
			continue
		}
		cluster, err := r.cluster.get(ctx)
		if err != nil {
			r.check(err)
			return
		}
		switch {
		case r.blamedOnRestart(cluster, fault.member):
			r.event("the operator retries: " + string(BrokeInItsRestart))
			_, err := (&service.Service{Caller: r.cluster.API, Manager: "test"}).Clusters().Retry(ctx, cluster)
			r.check(err)
			r.exception, fault.member = BrokeInItsRestart, ""
		case cluster.Status.Operation == v1.OperationRestore && r.crashedWithOnlyCopy(fault.member):
			r.bringBack(fault)
			r.exception = OnlyCopyOnCrashedHost
		}
	}
}

// blamedOnRestart reports whether the spec failed because of a machine's etcd, and a node config really restarted that etcd.
func (r *Run) blamedOnRestart(cluster *v1.Cluster, machine string) (blamed bool) {
	failure := cluster.Status.Failure
	if failure == nil || failure.Process == nil || failure.Process.Machine != machine {
		return false
	}
	r.view(func(c *simulation.Cluster) {
		blamed = slices.ContainsFunc(c.Log[min(r.logStart, len(c.Log)):], func(line string) bool {
			processes, restarted := strings.CutPrefix(line, "Restart "+machine+" ")
			return restarted && slices.Contains(strings.Split(processes, ","), nodeconfig.Etcd)
		})
	})
	return blamed
}

func (r *Run) crashedWithOnlyCopy(machine string) (found bool) {
	r.view(func(c *simulation.Cluster) {
		crashed := c.Machine(machine)
		if crashed == nil || !crashed.Stopped {
			return
		}
		for name := range crashed.Snapshots {
			hasCopy := func(other *simulation.Machine) bool { return other != crashed && other.Snapshots[name] != nil }
			found = found || !slices.ContainsFunc(sortedMachines(c), hasCopy)
		}
	})
	return found
}
