package provisioner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// How often infrastructure that is ready is checked again. A broken load balancer looks like an unhealthy cluster, which is checked more often.
const (
	recheckHealthyInfrastructure   = 10 * time.Minute
	recheckUnhealthyInfrastructure = 5 * time.Second
)

// infrastructure is the phase that has machine drivers create what a cluster's machines share, such as a network and a load balancer.
type infrastructure struct {
	scope   *scope.Scope
	members []drivers.Member
}

// ensure also updates checked, which is when all of the infrastructure was last checked.
func (i infrastructure) ensure(ctx context.Context, spec effective.Spec, checked *time.Time) (out scope.Outcome, err error) {
	s := i.scope
	if spec.EngineInfo().Machines == drivers.MachinesNone {
		return out, nil
	}
	configs, balancer := i.machineConfigs(spec)
	// Once the cluster holds data, its endpoint must not change.
	if balancer != "" && (s.State.LoadBalancer == "" || !s.State.Initialized) {
		s.State.LoadBalancer = balancer
	}
	interval := recheckUnhealthyInfrastructure
	if conditions.True(s.Cluster.Status.Conditions, v1.ConditionReady) {
		interval = recheckHealthyInfrastructure
	}
	recheck := s.Now.Sub(*checked) > interval
	if recheck {
		*checked = s.Now
	}
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		// An unknown driver is reported by its Machines.
		driver, _ := s.Drivers.MachineDriver(name)
		if _, ok := drivers.As[drivers.Infrastructure](driver); !ok {
			continue
		}
		entry := s.State.Infrastructure[name]
		backends := backends(i.members, s.State.Members, name, spec.EngineInfo().EffectiveAPIPort())
		if recheck || !entry.Ready || !slices.Equal(entry.Backends, backends) {
			err = errors.Join(err, i.ensureDriver(ctx, driver, configs[name], backends, &out))
		}
	}
	return out, err
}

// machineConfigs maps each driver that the cluster uses to the first of its machine configs.
// balancer is the driver of the first control plane, whose load balancer the cluster uses.
func (i infrastructure) machineConfigs(spec effective.Spec) (configs map[string]v1.MachineConfig, balancer string) {
	var all []v1.MachineConfig
	if spec.Refusal == nil {
		all = spec.Declared.Machines()
		if plane := spec.Declared.ControlPlane; plane != nil {
			balancer = plane.Machine.Driver
		}
	}
	for _, plane := range i.scope.ControlPlanes() {
		all = append(all, plane.Spec.Template.Spec.MachineConfig)
	}
	for _, m := range i.scope.Machines() {
		all = append(all, m.Spec.MachineConfig)
		if balancer == "" && m.Spec.HasRole(v1.RoleControlPlane) {
			balancer = m.Spec.Driver
		}
	}
	configs = map[string]v1.MachineConfig{}
	for _, config := range slices.Backward(all) {
		configs[config.Driver] = config
	}
	return configs, balancer
}

// backends returns the API servers on one driver's machines.
// It leaves out a drained member from the moment that the engine may stop it, which is once a member that stays has joined.
func backends(members []drivers.Member, stored map[string]store.Member, driver string, port int32) (addresses []string) {
	serves := func(m drivers.Member) bool { return m.HasRole(v1.RoleControlPlane) && !m.Lost }
	replaced := slices.ContainsFunc(members, func(m drivers.Member) bool { return serves(m) && !m.Drained && stored[m.Name].Joined })
	for _, member := range members {
		ip := engine.InternalIP(member)
		if ip != "" && member.Driver == driver && serves(member) && (!member.Drained || !replaced) {
			addresses = append(addresses, net.JoinHostPort(ip, strconv.Itoa(int(port))))
		}
	}
	return addresses
}

func (i infrastructure) ensureDriver(ctx context.Context, driver drivers.MachineDriver, config v1.MachineConfig, backends []string, out *scope.Outcome) error {
	s, name := i.scope, driver.Info().Name
	entry := s.State.Infrastructure[name]
	entry.CredentialSecret = config.CredentialSecret
	if !entry.Ready {
		entry.Config = driverargs.Config(config.Config)
	}
	if s.State.Infrastructure == nil {
		s.State.Infrastructure = map[string]store.Infrastructure{}
	}
	// The entry is stored first, so that the deletion of the Cluster finds whatever the call creates.
	s.State.Infrastructure[name] = entry
	if err := s.SaveState(ctx); err != nil {
		return err
	}
	request, err := infrastructureRequest(ctx, s, driver)
	var result drivers.InfrastructureResult
	if err == nil {
		request.Backends = backends
		result, err = driver.(drivers.Infrastructure).EnsureInfrastructure(ctx, request)
	}
	what := fmt.Sprintf("its infrastructure (driver %s): ", name)
	switch later, throttled := errors.AsType[*drivers.RetryAfterError](err); {
	case throttled:
		out.WaitForPrerequisite("Infrastructure", what+err.Error())
		out.Requeue(later.After)
	case errors.Is(err, lifecycle.ErrNoSecret):
		out.WaitForPrerequisite("Configuration", what+err.Error())
		out.Requeue(scope.Recheck)
	case err != nil:
		out.WaitForPrerequisite(scope.ReasonInfrastructureFailed, what+err.Error())
		s.Warn(scope.ReasonInfrastructureFailed, s.Redactor.Text(err.Error()))
		return fmt.Errorf("infrastructure of driver %s: %w", name, err)
	case !result.Progress.Done():
		out.WaitForPrerequisite("Infrastructure", what+result.Progress.WaitingFor)
		out.RequeueForProgress(result.Progress)
	default:
		entry.Ready = true
		entry.Backends = backends
		entry.Endpoint = result.Endpoint
		s.State.Infrastructure[name] = entry
		return s.SaveState(ctx)
	}
	return nil
}

func infrastructureRequest(ctx context.Context, s *scope.Scope, driver drivers.MachineDriver) (drivers.InfrastructureRequest, error) {
	entry := s.State.Infrastructure[driver.Info().Name]
	credential, err := s.Credential(ctx, driver.Info(), entry.CredentialSecret)
	return drivers.InfrastructureRequest{Cluster: s.Ref(), Config: entry.Config, Credential: credential, Endpoint: entry.Endpoint}, err
}
