package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/topology"
	"slipway.dev/slipway/pkg/store"
)

// Members returns the cluster's provisioned Machines as the engine sees them, sorted by name.
func Members(s *scope.Scope, spec *v1.ClusterSpec) (members []drivers.Member) {
	for _, m := range s.Machines() {
		stored, known := s.State.MemberOf(m)
		member := drivers.Member{
			Machine:   driverargs.Machine(m, nil),
			Driver:    m.Spec.Driver,
			Addresses: m.Status.Addresses,
			Labels:    m.Spec.Labels,
			Taints:    m.Spec.Taints,
			Budget:    budget(s, spec, m),
			Group:     references.GroupOf(s.Cluster.Name, m),
			Leaving:   m.DeletionTimestamp != nil,
			Lost:      m.Status.FailureReason == v1.ReasonInstanceMissing,
			Hold:      policy.Paused(nil, m),
		}
		if known && len(member.Addresses) == 0 {
			member.Addresses = stored.Addresses
		}
		provisioned := m.Spec.ProviderID != "" && InternalIP(member) != ""
		if !known && (member.Leaving || member.Lost || member.Hold || !provisioned) {
			continue
		}
		// Other owners' hooks come first, since they may need the node to be a member still. A paused Machine is not taken out.
		otherHooks := slices.ContainsFunc(m.Spec.LifecycleHooks.PreTerminate, func(h v1.LifecycleHook) bool { return !machinegroup.IsLeaveHook(h) })
		member.Drained = member.Leaving && !member.Hold && !otherHooks && conditions.True(m.Status.Conditions, v1.ConditionDrained)
		members = append(members, member)
	}
	return members
}

// InternalIP returns the address at which the other nodes reach a member, or "".
func InternalIP(member drivers.Member) string {
	for _, address := range member.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

func budget(s *scope.Scope, spec *v1.ClusterSpec, m *v1.Machine) drivers.Budget {
	budget := drivers.Budget{MaxUnavailable: 1, NoDrain: policy.Marked(m, v1.AnnotationExcludeDrain)}
	if pool := s.PoolOf(m); pool != nil {
		strategy := topology.StrategyOf(s.Cluster, spec, pool)
		_, unavailable := rollout.Limits(strategy, int(*pool.Spec.Replicas))
		budget.Pool = pool.Name
		budget.MaxUnavailable = max(unavailable, 1)
		budget.Replace = strategy.Upgrade == v1.UpgradeReplace
	}
	if timeout := m.Spec.Drain.Timeout; timeout != nil {
		budget.DrainTimeout = timeout.Duration
	}
	for _, hook := range m.Spec.LifecycleHooks.PreDrain {
		budget.Hooks = append(budget.Hooks, fmt.Sprintf("%s (of %s)", hook.Name, hook.Owner))
	}
	return budget
}

// identity has the fields of a member whose change is work for the engine.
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

// MembershipHash is what State.Membership holds once the engine has applied these members in full.
func MembershipHash(state *store.State, members []drivers.Member) string {
	all := struct {
		Members  []identity `json:"members"`
		Endpoint string     `json:"endpoint"`
		Epoch    int64      `json:"epoch"`
	}{Endpoint: state.BalancerEndpoint(), Epoch: state.Epoch}
	for _, member := range members {
		all.Members = append(all.Members, identify(member))
	}
	return scope.Digest(state.Salt, all)
}

// memberHash identifies what has failed on a member, so that a change to the member or the spec ends its backoff.
func memberHash(state *store.State, member drivers.Member, spec *store.Spec) string {
	return scope.Digest(state.Salt, identify(member)) + scope.Digest(state.Salt, member.Bootstrap) + spec.Hash
}

// recordMembers makes the stored members those that the engine is about to be given.
func recordMembers(state *store.State, members []drivers.Member) {
	next := map[string]store.Member{}
	for _, member := range members {
		entry := state.Members[member.Name]
		if entry.ID != member.ID {
			entry = store.Member{ID: member.ID}
		}
		entry.Addresses = member.Addresses
		next[member.Name] = entry
	}
	state.Members = next
}

// awaitFirstMachines returns a wait unless a new cluster has the machines that its engine needs to create it.
func awaitFirstMachines(c Client, spec *v1.ClusterSpec) (out scope.Outcome) {
	s, info := c.Scope, c.Engine.Info()
	machines := s.Machines()
	if info.Machines == drivers.MachinesNone || info.Machines == drivers.MachinesOptional && len(machines) == 0 && len(spec.Machines()) == 0 {
		return out
	}
	required := info.EffectiveRoles()
	missing := slices.Clone(required)
	var provisioning []string
	for _, m := range machines {
		// None of the users' own hosts is changed until all of them have passed their checks.
		awaited := usesOwnHosts(s, m.Spec.Driver) || slices.ContainsFunc(required, m.Spec.HasRole)
		if m.DeletionTimestamp != nil || !awaited {
			continue
		}
		missing = slices.DeleteFunc(missing, m.Spec.HasRole)
		if !slices.ContainsFunc(c.Members, func(member drivers.Member) bool { return member.Name == m.Name && !member.Lost }) {
			provisioning = append(provisioning, DescribeMachine(m))
		}
	}
	lacksHosts := func(pool *v1.MachineDeployment) bool {
		return usesOwnHosts(s, pool.Spec.Template.Spec.Driver) && pool.Status.Replicas < *pool.Spec.Replicas
	}
	switch {
	case len(missing) > 0:
		out.WaitForPrerequisite("Machines", describeMissing(missing))
	case len(provisioning) > 0:
		out.WaitForPrerequisite("MachinesProvisioning", "machines that are still provisioning: "+conditions.List(provisioning, ", "))
	case slices.ContainsFunc(s.Pools(), lacksHosts):
		out.WaitForPrerequisite("MachinesProvisioning", "its pools to have their machines")
	}
	return out
}

func describeMissing(roles []v1.Role) string {
	if len(roles) == 1 {
		return "a machine with the role " + string(roles[0])
	}
	what := "machines with the roles " + string(roles[0])
	for _, role := range roles[1:] {
		what += " and " + string(role)
	}
	return what
}

func usesOwnHosts(s *scope.Scope, name string) bool {
	driver, err := s.Drivers.MachineDriver(name)
	return err == nil && driver.Info().OwnHosts
}

// DescribeMachine names a Machine, with the cause if it has failed or is held up.
func DescribeMachine(m *v1.Machine) string {
	ready := conditions.Get(m.Status.Conditions, v1.ConditionReady)
	troubled := m.Status.Phase == v1.MachineFailed || ready.Reason == v1.ReasonError || ready.Reason == "Throttled"
	if troubled || m.DeletionTimestamp != nil && ready.Message != "" {
		return m.Name + " (" + ready.Message + ")"
	}
	return m.Name
}

// ReleaseLeavers lets the deletion go on of the Machines that are not members, or no longer are.
func ReleaseLeavers(ctx context.Context, s *scope.Scope) (err error) {
	for _, m := range s.Machines() {
		if _, member := s.State.MemberOf(m); m.DeletionTimestamp != nil && !member {
			err = errors.Join(err, Release(ctx, s, m))
		}
	}
	return err
}

// Release removes a Machine's leave hook, which keeps its instance from being deleted.
func Release(ctx context.Context, s *scope.Scope, m *v1.Machine) error {
	if !slices.ContainsFunc(m.Spec.LifecycleHooks.PreTerminate, machinegroup.IsLeaveHook) {
		return nil
	}
	m = m.DeepCopy()
	m.Spec.LifecycleHooks.PreTerminate = slices.DeleteFunc(m.Spec.LifecycleHooks.PreTerminate, machinegroup.IsLeaveHook)
	_, err := s.Runtime.Machines.Update(ctx, m)
	// The change that caused a conflict brings the next reconcile.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("release machine %s: %w", m.Name, err)
	}
	return nil
}
