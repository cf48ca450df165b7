package provisioner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/rollout"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// machines returns the cluster's Machines, less any that are left of an earlier cluster of its name.
func (s *pass) machines() []*v1.Machine {
	return slices.DeleteFunc(s.runtime.Machines.InCluster(s.cluster.Namespace, s.cluster.Name), func(m *v1.Machine) bool {
		id := m.Annotations[v1.AnnotationClusterID]
		return id != "" && id != s.ref().ID
	})
}

func isLeaveHook(hook v1.LifecycleHook) bool {
	return hook.Name == v1.LeaveHookName && hook.Owner == v1.LeaveHookOwner
}

// known returns what is remembered of that very Machine.
func (s *pass) known(m *v1.Machine) (store.Member, bool) {
	member, ok := s.state.Members[m.Name]
	return member, ok && member.ID == m.Annotations[v1.AnnotationID]
}

// gatherMembers sets s.members: the provisioned Machines, sorted by name.
func (s *pass) gatherMembers() {
	for _, m := range s.machines() {
		remembered, known := s.known(m)
		member := drivers.Member{
			Machine: driverargs.Machine(m, nil), Driver: m.Spec.Driver, Addresses: m.Status.Addresses,
			Labels: m.Spec.Labels, Taints: m.Spec.Taints, Budget: s.budget(m), Group: s.groupName(m),
			Leaving: m.DeletionTimestamp != nil,
			Lost:    m.Status.FailureReason == v1.ReasonInstanceMissing,
			Hold:    policy.Paused(nil, m),
		}
		if known && len(member.Addresses) == 0 {
			member.Addresses = remembered.Addresses
		}
		reachable := slices.ContainsFunc(member.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP })
		if !known && (member.Leaving || member.Lost || member.Hold || m.Spec.ProviderID == "" || !reachable) {
			continue
		}
		// Other owners' hooks come first: they may need the node to be a member still. A paused Machine is not taken out.
		member.Drained = member.Leaving && !member.Hold && conditions.True(m.Status.Conditions, v1.ConditionDrained) &&
			!slices.ContainsFunc(m.Spec.LifecycleHooks.PreTerminate, func(h v1.LifecycleHook) bool { return !isLeaveHook(h) })
		s.members = append(s.members, member)
	}
}

// poolOf returns the pool that a Machine is in, or nil.
func (s *pass) poolOf(m *v1.Machine) *v1.MachineDeployment {
	set, ok := s.runtime.MachineSets.Get(m.Namespace, machinegroup.ControllerName(m, "MachineSet"))
	if !ok {
		return nil
	}
	pool, _ := s.runtime.MachineDeployments.Get(m.Namespace, machinegroup.ControllerName(set, "MachineDeployment"))
	return pool
}

func (s *pass) budget(m *v1.Machine) drivers.Budget {
	budget := drivers.Budget{MaxUnavailable: 1, NoDrain: policy.Marked(m, v1.AnnotationExcludeDrain)}
	if pool := s.poolOf(m); pool != nil {
		strategy := s.strategyOf(pool)
		_, unavailable := rollout.Limits(strategy, int(*pool.Spec.Replicas))
		budget.Pool, budget.MaxUnavailable, budget.Replace = pool.Name, max(unavailable, 1), strategy.Upgrade == v1.UpgradeReplace
	}
	if timeout := m.Spec.Drain.Timeout; timeout != nil {
		budget.DrainTimeout = timeout.Duration
	}
	for _, hook := range m.Spec.LifecycleHooks.PreDrain {
		budget.Hooks = append(budget.Hooks, fmt.Sprintf("%s (of %s)", hook.Name, hook.Owner))
	}
	return budget
}

// identity is the part of a member whose change is work for the engine.
type identity struct {
	Name      string       `json:"name"`
	ID        string       `json:"id"`
	Roles     []v1.Role    `json:"roles"`
	Addresses []v1.Address `json:"addresses"`
	Leaving   bool         `json:"leaving,omitempty"`
	Drained   bool         `json:"drained,omitempty"`
	Lost      bool         `json:"lost,omitempty"`
}

func identify(m drivers.Member) identity {
	return identity{m.Name, m.ID, slices.Sorted(slices.Values(m.Roles)), m.Addresses, m.Leaving, m.Drained, m.Lost}
}

func (s *pass) membershipHash() string {
	all := struct {
		Members  []identity `json:"members"`
		Endpoint string     `json:"endpoint"`
		Epoch    int64      `json:"epoch"`
	}{Endpoint: s.balancerEndpoint(), Epoch: s.state.Epoch}
	for _, member := range s.members {
		all.Members = append(all.Members, identify(member))
	}
	return digest(s.state.Salt, all)
}

// rememberMembers makes the stored members those that the engine is about to be given.
func (s *pass) rememberMembers() {
	next := map[string]store.Member{}
	for _, member := range s.members {
		entry := s.state.Members[member.Name]
		if entry.ID != member.ID {
			entry = store.Member{ID: member.ID}
		}
		entry.Addresses = member.Addresses
		next[member.Name] = entry
	}
	s.state.Members = next
}

// awaitFirstMachines reports whether a new cluster has the machines that its creation needs.
func (s *pass) awaitFirstMachines() bool {
	machines, use := s.machines(), s.engine.Info().Machines
	if use == drivers.MachinesNone || use == drivers.MachinesOptional && len(machines) == 0 && len(s.cluster.Spec.Machines()) == 0 {
		return true
	}
	var provisioning []string
	missing := map[v1.Role]bool{v1.RoleEtcd: true, v1.RoleControlPlane: true}
	for _, m := range machines {
		// None of people's own hosts is changed until all have been found fit.
		driver, err := s.drivers.MachineDriver(m.Spec.Driver)
		own := err == nil && driver.Info().OwnHosts
		if m.DeletionTimestamp != nil || !own && !m.Spec.HasRole(v1.RoleEtcd) && !m.Spec.HasRole(v1.RoleControlPlane) {
			continue
		}
		maps.DeleteFunc(missing, func(role v1.Role, _ bool) bool { return m.Spec.HasRole(role) })
		if !slices.ContainsFunc(s.members, func(member drivers.Member) bool { return member.Name == m.Name && !member.Lost }) {
			provisioning = append(provisioning, describeMachine(m))
		}
	}
	switch {
	case len(missing) == 2:
		s.pend("Machines", "machines with the roles etcd and controlplane")
	case len(missing) == 1:
		s.pend("Machines", fmt.Sprintf("a machine with the role %s", slices.Collect(maps.Keys(missing))[0]))
	case len(provisioning) > 0:
		s.pend("MachinesProvisioning", "machines that are still provisioning: "+conditions.List(provisioning, ", "))
	case s.ownPoolsIncomplete():
		s.pend("MachinesProvisioning", "its pools to have their machines")
	default:
		return true
	}
	return false
}

func (s *pass) ownPoolsIncomplete() bool {
	return slices.ContainsFunc(s.runtime.MachineDeployments.InCluster(s.cluster.Namespace, s.cluster.Name), func(pool *v1.MachineDeployment) bool {
		driver, err := s.drivers.MachineDriver(pool.Spec.Template.Spec.Driver)
		return err == nil && driver.Info().OwnHosts && pool.Status.Replicas < *pool.Spec.Replicas
	})
}

// describeMachine adds the cause where a Machine has failed or is held up by an error.
func describeMachine(m *v1.Machine) string {
	if ready := conditions.Get(m.Status.Conditions, v1.ConditionReady); m.Status.Phase == v1.MachineFailed || ready.Reason == v1.ReasonError || ready.Reason == "Throttled" || m.DeletionTimestamp != nil && ready.Message != "" {
		return m.Name + " (" + ready.Message + ")"
	}
	return m.Name
}

// releaseLeavers lets go of the deleting Machines that are not members, or no longer are.
func (s *pass) releaseLeavers(ctx context.Context) (err error) {
	for _, m := range s.machines() {
		if _, member := s.known(m); m.DeletionTimestamp != nil && !member {
			err = errors.Join(err, s.release(ctx, m))
		}
	}
	return err
}

func (s *pass) release(ctx context.Context, m *v1.Machine) error {
	if !slices.ContainsFunc(m.Spec.LifecycleHooks.PreTerminate, isLeaveHook) {
		return nil
	}
	m = m.DeepCopy()
	m.Spec.LifecycleHooks.PreTerminate = slices.DeleteFunc(m.Spec.LifecycleHooks.PreTerminate, isLeaveHook)
	// The change that caused a conflict brings the next pass.
	if _, err := s.runtime.Machines.Update(ctx, m); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("release machine %s: %w", m.Name, err)
	}
	return nil
}
