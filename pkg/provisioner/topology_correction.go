package provisioner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// An edit that replaces or removes machines waits for the engine's work. The exceptions here keep
// it from waiting for work that cannot finish without that edit.

// cautiousWith is cautious for one pool or control plane. A pool that an upgrade waits for takes every edit at once.
func (s *pass) cautiousWith(part metav1.Object) bool {
	if !s.cautious() {
		return false
	}
	pool, isPool := part.(*v1.MachineDeployment)
	awaited := isPool && s.upgradesByReplacementNow(pool) && slices.ContainsFunc(s.machinesIn(pool), s.behind)
	return s.plan != nil || !awaited
}

// upgradesByReplacementNow is true once an upgrade has come to the workers, if the pool upgrades by replacement.
func (s *pass) upgradesByReplacementNow(pool *v1.MachineDeployment) bool {
	state := s.state
	if pool.Spec.Strategy.Upgrade != v1.UpgradeReplace || state.Applied == nil || !s.underWay() {
		return false
	}
	return state.NodeVersion == state.Attempt.Config.Version && state.NodeVersion != state.Applied.Config.Version
}

// unsettled is true while a pool or control plane is adding or replacing machines, so that its machine config may be what holds it up.
func (s *pass) unsettled(part metav1.Object) bool {
	var machines []*v1.Machine
	var replicas int32
	var template v1.MachineTemplate
	switch part := part.(type) {
	case *v1.MachineDeployment:
		machines, replicas, template = s.survivors(part.Spec.Selector), *part.Spec.Replicas, part.Spec.Template
	case *v1.ControlPlane:
		machines, replicas, template = s.survivors(machinegroup.ControlPlaneSelector(part.Name)), *part.Spec.Replicas, part.Spec.Template
	}
	hash := machinegroup.Hash(template)
	current := slices.DeleteFunc(machines, func(m *v1.Machine) bool {
		member, known := s.known(m)
		return m.Labels[machinegroup.LabelTemplateHash] != hash || !known || !member.Joined
	})
	views, _ := s.env().View(current, 0)
	return len(rollout.Active(views)) < int(replicas)
}
