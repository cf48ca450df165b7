package history

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// injection is a Fault that has been injected.
type injection struct {
	Fault
	step int
	at   time.Time
	// firedAt is when the fault took effect. For a bad config, that is when it reached a machine, and it is zero until then.
	firedAt time.Time
	// downMachine is set until a member that is down comes back. mark is set until a bad config is corrected.
	downMachine, mark string
	// member names the machine whose etcd member the fault broke, if any.
	member string
}

func (r *Run) injectDue(ctx context.Context) {
	for len(r.injected) < len(r.history.Faults) {
		next, previous := r.history.Faults[len(r.injected)], &injection{at: r.started}
		if len(r.injected) > 0 {
			previous = r.injected[len(r.injected)-1]
		}
		due := r.steps-previous.step >= next.Steps || r.cluster.Clock.Since(previous.at) >= next.Within
		if !due || !r.inject(ctx, next) {
			return
		}
	}
}

// inject returns false, and does nothing, if the fault is not possible now.
func (r *Run) inject(ctx context.Context, fault Fault) bool {
	now := r.cluster.Clock.Now()
	injected := &injection{Fault: fault, step: r.steps, at: now, firedAt: now}
	var target string
	switch fault.Variant {
	case HostCrashes, EtcdHangs:
		target = r.breakMember(fault)
		injected.downMachine, injected.member = target, target
		r.noteSnapshotOutOfReach()
	case DataDeleted, DataCorrupted:
		target = r.breakMember(fault)
		injected.member = target
		r.dataLostSinceRestore = r.dataLostSinceRestore || target != ""
	case ControlPlaneNodeDeleted, WorkerNodeDeleted:
		target = r.deleteNode(fault)
	case EtcdMachineDeleted, ControlPlaneMachinesDeleted, WorkerMachinesDeleted, AllMachinesDeleted:
		target = r.deleteMachines(ctx, fault)
	default:
		target = r.makeMistake(ctx, fault)
		injected.mark, injected.firedAt = target, time.Time{}
	}
	if target == "" {
		return false
	}
	r.injected = append(r.injected, injected)
	r.event(fmt.Sprintf("%s: %s", fault.Variant, target))
	return true
}

func sortedMachines(c *simulation.Cluster) []*simulation.Machine {
	return slices.SortedFunc(maps.Values(c.Machines), func(a, b *simulation.Machine) int { return strings.Compare(a.Ref.Name, b.Ref.Name) })
}

// victim returns the name of the matching machine that the fault selects, or "".
func (r *Run) victim(fault Fault, match func(*simulation.Cluster, *simulation.Machine) bool) (name string) {
	r.view(func(c *simulation.Cluster) {
		candidates := slices.DeleteFunc(sortedMachines(c), func(m *simulation.Machine) bool { return !match(c, m) })
		if len(candidates) > 0 {
			name = candidates[fault.Victim%len(candidates)].Ref.Name
		}
	})
	return name
}

// member returns the machine's entry in etcd's membership, if the machine has that member's data.
func member(c *simulation.Cluster, m *simulation.Machine) (agentapi.EtcdMember, bool) {
	i := slices.IndexFunc(c.Etcd.Members, func(member agentapi.EtcdMember) bool { return member.ID == m.EtcdMember })
	if i < 0 {
		return agentapi.EtcdMember{}, false
	}
	return c.Etcd.Members[i], true
}

func isSoundMember(c *simulation.Cluster, m *simulation.Machine) bool {
	_, isMember := member(c, m)
	return isMember && !m.Stopped && m.EtcdFault == ""
}

func (r *Run) breakMember(fault Fault) string {
	name := r.victim(fault, isSoundMember)
	if name == "" {
		return ""
	}
	etcdFaults := map[Variant]simulation.EtcdFault{EtcdHangs: simulation.EtcdDown, DataDeleted: simulation.EtcdDataLost, DataCorrupted: simulation.EtcdCorrupt}
	var fired bool
	r.change(func(c *simulation.Cluster) {
		if fault.Variant == HostCrashes {
			fired = c.Machine(name).Crash()
		} else {
			fired = c.Machine(name).BreakEtcd(etcdFaults[fault.Variant])
		}
	})
	if !fired {
		return ""
	}
	r.safety.surveyIsStale = true
	return name
}

func process(plan *agentapi.NodeConfig, name string) (agentapi.Process, bool) {
	if plan != nil {
		for _, p := range plan.Processes {
			if p.Name == name {
				return p, true
			}
		}
	}
	return agentapi.Process{}, false
}

func (r *Run) deleteNode(fault Fault) string {
	name := r.victim(fault, func(c *simulation.Cluster, m *simulation.Machine) bool {
		_, etcd := process(m.NodeConfig, nodeconfig.Etcd)
		_, apiServer := process(m.NodeConfig, nodeconfig.APIServer)
		worker := !etcd && !apiServer
		return c.Quorum() && c.Nodes[m.Ref.Name] != nil && worker == (fault.Variant == WorkerNodeDeleted)
	})
	var fired bool
	if name != "" {
		r.change(func(c *simulation.Cluster) { fired = c.DeleteNode(name) })
	}
	if !fired {
		return ""
	}
	return name
}

func (r *Run) deleteMachines(ctx context.Context, fault Fault) string {
	roles := map[Variant]v1.Role{EtcdMachineDeleted: v1.RoleEtcd, ControlPlaneMachinesDeleted: v1.RoleControlPlane, WorkerMachinesDeleted: v1.RoleWorker}
	machines, err := r.cluster.machines(ctx)
	r.check(err)
	victims := slices.DeleteFunc(machines, func(m v1.Machine) bool {
		return m.DeletionTimestamp != nil || fault.Variant != AllMachinesDeleted && !m.Spec.HasRole(roles[fault.Variant])
	})
	if fault.Variant == EtcdMachineDeleted && len(victims) > 0 {
		victims = []v1.Machine{victims[fault.Victim%len(victims)]}
	}
	var deleted []string
	for _, m := range victims {
		err := r.cluster.API.Machines(m.Namespace).Delete(ctx, m.Name, metav1.DeleteOptions{})
		if !apierrors.IsNotFound(err) {
			r.check(err)
			deleted = append(deleted, m.Name)
		}
	}
	return strings.Join(deleted, ", ")
}

// makeMistake puts a bad config into the spec, and returns the text that identifies it. The same mistake can be made again once it is
// corrected.
func (r *Run) makeMistake(ctx context.Context, fault Fault) string {
	if r.wish.mistakes[fault.Variant] != "" {
		return ""
	}
	mark := fmt.Sprint("mistake-", len(r.injected)+1)
	r.wish.mistakes[fault.Variant] = mark
	r.check(r.cluster.edit(ctx, r.wish.writeTo))
	return mark
}

// noticeMistakes records that the bad configs whose marks appear in a text have reached a machine.
func (r *Run) noticeMistakes(text string) {
	for _, fault := range r.injected {
		if fault.firedAt.IsZero() && strings.Contains(text, fault.mark) {
			fault.firedAt = r.cluster.Clock.Now()
			r.event(fault.mark + " has reached a machine")
		}
	}
}

// endFaults ends the faults whose duration is over. It corrects bad configs, and brings members back.
func (r *Run) endFaults(ctx context.Context) {
	for _, fault := range r.injected {
		switch {
		case fault.firedAt.IsZero() || r.cluster.Clock.Since(fault.firedAt) < fault.Lasts:
		case fault.mark != "":
			r.event("the operator corrects " + fault.mark)
			fault.mark = ""
			delete(r.wish.mistakes, fault.Variant)
			r.check(r.cluster.edit(ctx, r.wish.writeTo))
		case fault.Lasts > 0:
			r.bringBack(fault)
		}
	}
}

// bringBack restarts a member that the fault took down, and reports whether there was one.
func (r *Run) bringBack(fault *injection) (returned bool) {
	name := fault.downMachine
	if name == "" {
		return false
	}
	fault.downMachine = ""
	r.change(func(c *simulation.Cluster) {
		m := c.Machine(name)
		returned = m != nil && (m.Stopped || m.EtcdFault == simulation.EtcdDown)
		if returned {
			m.Recover()
		}
	})
	if returned {
		r.event(name + " returns")
	}
	return returned
}
