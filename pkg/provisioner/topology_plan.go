package provisioner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// topologyPlan is what the spec's groups of machines bring about: first at once, and later after the engine's work.
type topologyPlan struct{ first, later []v1.Action }

// topologyActions has syncTopology describe its writes in place of making them.
func (s *pass) topologyActions(ctx context.Context) (plan topologyPlan) {
	waits, after := s.waits, s.after
	defer func() { s.waits, s.after, s.described = waits, after, nil }()
	s.waits, s.described = nil, &plan
	// It fails only to write.
	_ = s.syncTopology(ctx)
	return plan
}

// group is a pool or a control plane, as far as a plan tells them apart.
type group struct {
	target   string
	replicas int
	template v1.MachineTemplate
	// machines are in the order in which they would go.
	machines []string
	outdated map[string]bool
	// notes say what is lost with each machine.
	notes map[string]string
	// rolls is false if outdated machines stay.
	rolls, core bool
}

func (s *pass) groupOf(part metav1.Object) (g group) {
	switch part := part.(type) {
	case *v1.MachineDeployment:
		views := s.env().Candidates(s.cluster, s.machinesIn(part), part.Spec.Strategy.MinReadySeconds)
		g = group{target: "pool/" + part.Name, replicas: int(*part.Spec.Replicas), template: part.Spec.Template, rolls: !part.Spec.Paused && part.Spec.Strategy.Type != v1.StrategyOnDelete}
		for _, victim := range rollout.Victims(views, part.Spec.Strategy.DeletePolicy) {
			g.machines = append(g.machines, victim.Name)
		}
	case *v1.ControlPlane:
		g = group{target: "controlplane/" + part.Name, replicas: int(*part.Spec.Replicas), template: part.Spec.Template, rolls: true, core: true}
		_, members := s.env().Members(s.cluster, part, s.env().MachinesOf(part, s.cluster.Name))
		for len(members) > 0 {
			order := rollout.Departures(members)
			if members = nil; len(order) > 0 {
				g.machines, members = append(g.machines, order[0].Name), order[1:]
			}
		}
	}
	g.outdated, g.notes = map[string]bool{}, map[string]string{}
	for _, name := range g.machines {
		if m, ok := s.runtime.Machines.Get(s.cluster.Namespace, name); ok {
			g.outdated[name] = m.Labels[machinegroup.LabelTemplateHash] != machinegroup.Hash(g.template)
			g.notes[name] = snapshotsNote(m) + claimsNote(m) + podsNote(m)
		}
	}
	return g
}

// snapshotsNote continues the reason of an action that deletes a machine.
func snapshotsNote(m *v1.Machine) string {
	if m.Spec.HasRole(v1.RoleEtcd) {
		return ", and its snapshots are handed over to the remaining etcd members"
	}
	return ""
}

// claimsNote continues the reason of an action that deletes a machine.
func claimsNote(m *v1.Machine) string {
	claims := machinegroup.NameAll(m.Status.LocalData.Claims)
	switch {
	case machinegroup.HoldsData(m):
		return fmt.Sprintf("; it is held until the PersistentVolumeClaims %s are deleted, or %s destroys their data", claims, machinegroup.DiscardCommand(m))
	case claims != "":
		return "; the data of the PersistentVolumeClaims " + claims + " is lost"
	}
	return ""
}

// podsNote continues the reason of an action that drains a machine.
func podsNote(m *v1.Machine) string {
	if pods := m.Status.LocalData.UnmanagedPods; len(pods) > 0 {
		return "; the pods " + machinegroup.NameAll(pods) + " have no controller, so nothing recreates them"
	}
	return ""
}

// nameLocalData adds to an engine's actions what they take from the machines that they replace or drain.
func (s *pass) nameLocalData(actions []v1.Action) []v1.Action {
	for i, action := range actions {
		name, onMachine := strings.CutPrefix(action.Target, "machine/")
		m, ok := s.runtime.Machines.Get(s.cluster.Namespace, name)
		switch {
		case !onMachine || !ok:
		case action.Verb == v1.VerbReplace:
			actions[i].Reason += claimsNote(m) + podsNote(m)
		case action.Verb == v1.VerbDrain:
			actions[i].Reason += podsNote(m)
		}
	}
	return actions
}

// remove adds the deletion of so many of a group's machines.
func (p *topologyPlan) remove(g group, count int, reason string) {
	for _, name := range g.machines[:count] {
		p.later = append(p.later, v1.Action{Verb: v1.VerbDelete, Target: "machine/" + name, Reason: reason + "; it is drained first" + g.notes[name], Disruptive: true})
	}
}

// change adds what follows from a group going from one state to another. A new one was the zero group.
func (p *topologyPlan) change(was, now group) {
	going := 0
	if now.replicas < was.replicas {
		going = max(0, len(now.machines)-now.replicas)
	}
	outdated := was.target != "" && machinegroup.Hash(was.template) != machinegroup.Hash(now.template)
	if more := now.replicas - was.replicas; more > 0 {
		create := v1.Action{Verb: v1.VerbCreate, Target: now.target, Count: int32(more), Reason: fmt.Sprintf("it has %d machines and needs %d", was.replicas, now.replicas)}
		if was.target != "" && (now.core || outdated) {
			// Machines are deleted only after those that the same edit adds are available.
			at := slices.IndexFunc(p.later, func(a v1.Action) bool { return a.Verb == v1.VerbDelete })
			if at < 0 {
				at = len(p.later)
			}
			p.later = slices.Insert(p.later, at, create)
		} else {
			p.first = append(p.first, create)
		}
	}
	p.remove(now, going, fmt.Sprintf("%s shrinks to %d", now.target, now.replicas))
	switch {
	case evicts(was.template.Spec.Taints, now.template.Spec.Taints) && len(now.machines) > 0:
		p.later = append(p.later, v1.Action{Verb: v1.VerbUpdate, Target: now.target, Reason: "a new NoExecute taint evicts pods from its nodes", Disruptive: true})
	case outdated && !now.rolls:
		p.later = append(p.later, v1.Action{Verb: v1.VerbUpdate, Target: now.target, Reason: "only new machines get its new config"})
	case was.replicas == now.replicas && !outdated:
		p.first = append(p.first, v1.Action{Verb: v1.VerbUpdate, Target: now.target, Reason: "its settings change in place"})
	}
	// A pool that is resumed rolls to a config that it was given earlier.
	if now.rolls && (outdated || !was.rolls) {
		for _, name := range now.machines[going:] {
			if now.outdated[name] {
				p.later = append(p.later, v1.Action{Verb: v1.VerbReplace, Target: "machine/" + name, Reason: "the config of " + now.target + " changes; it is drained first" + now.notes[name], Disruptive: true})
			}
		}
	}
}

func evicts(was, now []v1.Taint) bool {
	return slices.ContainsFunc(now, func(t v1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute && !slices.Contains(was, t) })
}
