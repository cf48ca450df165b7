package topology

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// Pace says what the gates and the engine let the groups do now. The zero value lets every edit through.
type Pace struct {
	// Held is true while a gate holds disruptive work.
	Held bool
	// EngineBusy is true while the engine has work to do that does not wait for a machine to be deleted.
	EngineBusy bool
	// UpgradingWorkers is true once an upgrade that is under way has reached the workers.
	UpgradingWorkers bool
}

// limits makes an edit that replaces or removes machines wait for the gates and for the engine's work.
// The exceptions keep it from waiting for work that cannot finish without that edit.
func (p Pace) limits(s *scope.Scope, group metav1.Object) limits {
	if p.Held || !p.EngineBusy {
		return limits{deferDisruptive: p.Held}
	}
	// A pool that an upgrade waits for takes every edit at once.
	if pool, isPool := group.(*v1.MachineDeployment); isPool && len(p.awaitedByUpgrade(s, pool)) > 0 {
		return limits{}
	}
	return limits{deferDisruptive: true, allowMachineConfig: incomplete(s, group)}
}

// awaitedByUpgrade returns the machines of a pool that must be replaced before the upgrade can finish.
func (p Pace) awaitedByUpgrade(s *scope.Scope, pool *v1.MachineDeployment) []*v1.Machine {
	if !p.UpgradingWorkers || pool.Spec.Strategy.Upgrade != v1.UpgradeReplace {
		return nil
	}
	return slices.DeleteFunc(machinesIn(s, pool), func(m *v1.Machine) bool {
		return !runsOldVersion(&s.State.State, references.GroupOf(s.Cluster.Name, m), m)
	})
}

// runsOldVersion reports whether a machine still has the release from before the upgrade that is under way.
func runsOldVersion(state *store.State, group string, m *v1.Machine) bool {
	kubeletPinned := slices.ContainsFunc([]*store.Spec{state.Applied, state.Attempt}, func(spec *store.Spec) bool {
		return cmp.Or(spec.Config.Groups[group].Components.Kubelet.Pin, spec.Config.Components.Kubelet.Pin) != nil
	})
	runs := m.Status.Version
	if kubeletPinned {
		// The version of a pinned kubelet says nothing of the release.
		runs = m.Status.Versions.Release
	}
	return runs != "" && !strings.HasPrefix(runs, state.NodeVersion)
}

// restartForUpgrade starts a rollout in a pool that upgrades by replacement, unless one is already replacing its old machines.
// It reports whether it has changed the pool.
func (p Pace) restartForUpgrade(s *scope.Scope, pool *v1.MachineDeployment) bool {
	template := &pool.Spec.Template.Metadata
	needed := slices.ContainsFunc(p.awaitedByUpgrade(s, pool), func(m *v1.Machine) bool {
		return m.DeletionTimestamp == nil && m.Annotations[v1.AnnotationRestartedAt] == template.Annotations[v1.AnnotationRestartedAt]
	})
	if needed {
		restart := map[string]string{v1.AnnotationRestartedAt: s.Now.UTC().Format(time.RFC3339Nano)}
		template.Annotations = machinegroup.Replace(template.Annotations, nil, restart)
	}
	return needed
}

// incomplete is true while a group is adding or replacing machines, so that its machine config may be what holds it up.
func incomplete(s *scope.Scope, group metav1.Object) bool {
	var selector metav1.LabelSelector
	var replicas int32
	var template v1.MachineTemplate
	switch group := group.(type) {
	case *v1.MachineDeployment:
		selector, replicas, template = group.Spec.Selector, *group.Spec.Replicas, group.Spec.Template
	case *v1.ControlPlane:
		selector, replicas, template = machinegroup.ControlPlaneSelector(group.Name), *group.Spec.Replicas, group.Spec.Template
	}
	hash := machinegroup.Hash(template)
	current := slices.DeleteFunc(selected(s, selector), func(m *v1.Machine) bool {
		member, known := s.State.MemberOf(m)
		return m.Labels[machinegroup.LabelTemplateHash] != hash || !known || !member.Joined
	})
	views, _ := s.Env().View(current, 0)
	return len(rollout.Active(views)) < int(replicas)
}
