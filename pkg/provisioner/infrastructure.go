package provisioner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

func (s *pass) balancerEndpoint() string {
	return s.state.Infrastructure[s.state.LoadBalancer].Endpoint
}

// wantedInfrastructure maps each driver that the cluster uses to the first of its machine configs.
// It also chooses the load balancer: that of the first control plane's driver, for good.
func (s *pass) wantedInfrastructure() map[string]v1.MachineConfig {
	var configs, controlPlanes []v1.MachineConfig
	if spec := &s.cluster.Spec; s.invalid == nil {
		if configs = spec.Machines(); spec.ControlPlane != nil {
			controlPlanes = configs[:1:1]
		}
	}
	for _, plane := range s.runtime.ControlPlanes.InCluster(s.cluster.Namespace, s.cluster.Name) {
		configs = append(configs, plane.Spec.Template.Spec.MachineConfig)
	}
	for _, m := range s.machines() {
		if configs = append(configs, m.Spec.MachineConfig); m.Spec.HasRole(v1.RoleControlPlane) {
			controlPlanes = append(controlPlanes, m.Spec.MachineConfig)
		}
	}
	wanted := map[string]v1.MachineConfig{}
	for _, config := range slices.Backward(configs) {
		wanted[config.Driver] = config
	}
	if len(controlPlanes) > 0 && (s.state.LoadBalancer == "" || !s.state.Initialized) {
		s.state.LoadBalancer = controlPlanes[0].Driver
	}
	return wanted
}

// backends leaves out a member from the moment that the engine may stop it, which is once one that stays has joined.
func (s *pass) backends(driver string) (backends []string) {
	serves := func(m drivers.Member) bool { return m.HasRole(v1.RoleControlPlane) && !m.Lost }
	relieved := slices.ContainsFunc(s.members, func(m drivers.Member) bool { return serves(m) && !m.Drained && s.state.Members[m.Name].Joined })
	for _, member := range s.members {
		i := slices.IndexFunc(member.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP })
		if i >= 0 && member.Driver == driver && serves(member) && (!member.Drained || !relieved) {
			backends = append(backends, net.JoinHostPort(member.Addresses[i].Address, strconv.Itoa(defaultAPIPort)))
		}
	}
	return backends
}

func (s *pass) ensureInfrastructure(ctx context.Context) (err error) {
	if s.engine == nil || s.engine.Info().Machines == drivers.MachinesNone {
		return nil
	}
	// A broken load balancer looks like an unhealthy cluster, so it is checked more often then.
	wanted, since := s.wantedInfrastructure(), s.now.Sub(s.memo.infrastructureChecked)
	doubt := since > maintainEvery || since > recheck/3 && !conditions.True(s.cluster.Status.Conditions, v1.ConditionReady)
	if doubt {
		s.memo.infrastructureChecked = s.now
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		// An unknown driver is its Machine's to report.
		driver, _ := s.drivers.MachineDriver(name)
		if _, ok := drivers.As[drivers.Infrastructure](driver); ok {
			err = errors.Join(err, s.ensureDriverInfrastructure(ctx, driver, wanted[name], doubt))
		}
	}
	return err
}

func (s *pass) ensureDriverInfrastructure(ctx context.Context, driver drivers.MachineDriver, config v1.MachineConfig, doubt bool) error {
	name := driver.Info().Name
	entry, backends := s.state.Infrastructure[name], s.backends(name)
	if entry.Ready && slices.Equal(entry.Backends, backends) && !doubt {
		return nil
	}
	if entry.CredentialSecret = config.CredentialSecret; !entry.Ready {
		entry.Config = driverargs.Config(config.Config)
	}
	if s.state.Infrastructure == nil {
		s.state.Infrastructure = map[string]store.Infrastructure{}
	}
	s.state.Infrastructure[name] = entry
	if err := s.save(ctx); err != nil {
		return err
	}
	request, err := s.infrastructureRequest(ctx, driver, entry)
	var result drivers.InfrastructureResult
	if err == nil {
		request.Backends = backends
		result, err = driver.(drivers.Infrastructure).EnsureInfrastructure(ctx, request)
	}
	what := fmt.Sprintf("its infrastructure (driver %s): ", name)
	switch later, throttled := errors.AsType[*drivers.RetryAfterError](err); {
	case throttled:
		s.pend("Infrastructure", what+err.Error())
		s.again(later.After)
	case errors.Is(err, lifecycle.ErrNoSecret):
		s.pend("Configuration", what+err.Error())
		s.again(recheck)
	case err != nil:
		s.pend("InfrastructureFailed", what+err.Error())
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "InfrastructureFailed", s.secrets.Text(err.Error()))
		return fmt.Errorf("infrastructure of driver %s: %w", name, err)
	case !result.Progress.Done():
		s.pend("Infrastructure", what+result.Progress.WaitingFor)
		s.againFor(result.Progress)
	default:
		entry.Ready, entry.Backends, entry.Endpoint = true, backends, result.Endpoint
		s.state.Infrastructure[name] = entry
		return s.save(ctx)
	}
	return nil
}

func (s *pass) infrastructureRequest(ctx context.Context, driver drivers.MachineDriver, entry store.Infrastructure) (drivers.InfrastructureRequest, error) {
	credential, err := s.credential(ctx, driver.Info(), entry.CredentialSecret)
	return drivers.InfrastructureRequest{Cluster: s.ref(), Config: entry.Config, Credential: credential, Endpoint: entry.Endpoint}, err
}

// infrastructureReady reports whether a driver's machines may be made.
func (s *pass) infrastructureReady(name string) bool {
	driver, _ := s.drivers.MachineDriver(name)
	_, needs := drivers.As[drivers.Infrastructure](driver)
	return !needs || s.state.Infrastructure[name].Ready
}
