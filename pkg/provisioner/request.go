package provisioner

import (
	"cmp"
	"context"
	"errors"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/node/bootstrap"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// changeRequest is the request for a call that may change nodes.
func (s *pass) changeRequest(ctx context.Context, spec *store.Spec) (drivers.Request, error) {
	request, err := s.request(ctx, spec)
	if err != nil {
		return request, err
	}
	forced, _ := release.NormalizeVersion(s.cluster.Annotations[v1.AnnotationForceUpgrade])
	request.Hold, request.Force = s.window, forced != "" && forced == cmp.Or(spec.Target, spec.Config.Version)
	request.Recovery, err = s.recovery(ctx, spec)
	return request, err
}

func (s *pass) request(ctx context.Context, spec *store.Spec) (drivers.Request, error) {
	request := drivers.Request{
		Cluster: s.ref(), Config: withFormerGroups(spec), Endpoint: cmp.Or(spec.Endpoint, s.balancerEndpoint()), OwnEndpoint: spec.Endpoint != "",
		State: s.state.Engine, Initialized: s.state.Initialized, Epoch: s.state.Epoch, Retries: s.state.Retries,
		Fallback: spec != s.applying && s.state.Attempt != nil,
	}
	var err error
	if request.Credential, err = s.credential(ctx, s.engine.Info(), spec.CredentialSecret); err != nil {
		return request, err
	}
	for _, member := range s.members {
		if member.Bootstrap, err = s.bootstrap(ctx, member.Name); err != nil {
			return request, err
		}
		member.Hold = member.Hold || s.backingOff(s.state.Members[member.Name].Failure, s.memberHash(member, spec))
		// A member without its credential cannot be reached, which the engine reports for that member alone.
		machine, ok := s.runtime.Machines.Get(s.cluster.Namespace, member.Name)
		if driver, err := s.drivers.MachineDriver(member.Driver); err == nil && ok {
			if member.Credential, err = s.credential(ctx, driver.Info(), machine.Spec.CredentialSecret); err != nil && !errors.Is(err, lifecycle.ErrNoSecret) {
				return request, err
			}
		}
		request.Members = append(request.Members, member)
	}
	return request, nil
}

func (s *pass) bootstrap(ctx context.Context, member string) (*drivers.Bootstrap, error) {
	m, ok := s.runtime.Machines.Get(s.cluster.Namespace, member)
	if !ok || m.Spec.Bootstrap.Secret == "" || s.state.Members[member].Joined {
		return nil, nil
	}
	data := &drivers.Bootstrap{Secret: m.Spec.Bootstrap.Secret, Timeout: bootstrap.DefaultTimeout}
	if timeout := m.Spec.Bootstrap.Timeout; timeout != nil && timeout.Duration > 0 {
		data.Timeout = timeout.Duration
	}
	secret, err := s.runtime.Secrets.Get(ctx, m.Namespace, data.Secret, v1.SecretTypeBootstrap)
	if err == nil {
		data.Data = secret.Data
	} else if !errors.Is(err, lifecycle.ErrNoSecret) {
		return nil, err
	}
	return data, nil
}
