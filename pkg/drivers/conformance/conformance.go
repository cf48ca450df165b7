// Package conformance tests a machine driver against what Slipway relies on.
package conformance

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Suite says what to test. It makes two instances, and deletes them again.
type Suite struct {
	// New returns the driver as after a crash: on the same provider, and with nothing in memory.
	New func() drivers.MachineDriver
	// Namespace is that of the machines; default if empty.
	Namespace  string
	Config     json.RawMessage
	Credential drivers.Credential
	// InvalidConfig is one that Create must refuse for good.
	InvalidConfig json.RawMessage
}

// Run runs the suite. It waits as long as the driver asks, so give the test a time limit.
func (s Suite) Run(t *testing.T) {
	t.Helper()
	if s.Namespace == "" {
		s.Namespace = "default"
	}
	ref := func(name string) drivers.Ref {
		return drivers.Ref{Namespace: s.Namespace, Name: name, ID: strings.ToLower(rand.Text()[:16])}
	}
	cluster := ref("conformance")
	machine := func(name string, config json.RawMessage) drivers.Machine {
		m := drivers.Machine{Ref: ref(name), Cluster: cluster, Roles: []v1.Role{v1.RoleWorker}, Config: config, Credential: s.Credential}
		t.Cleanup(func() { s.delete(t, m) })
		return m
	}
	s.infrastructure(t, cluster)
	first, second, invalid := machine("first", s.Config), machine("second", s.Config), machine("invalid", s.InvalidConfig)

	s.wantAbsent(t, first, "before Create")
	s.delete(t, first)
	if _, err := s.New().Create(t.Context(), invalid); !errors.Is(err, drivers.ErrInvalidConfig) {
		t.Errorf("Create with an invalid config must be ErrInvalidConfig: %v", err)
	}
	made, other := s.create(t, first), s.create(t, second)
	if again := s.create(t, first); again.ProviderID != made.ProviderID {
		t.Errorf("a second Create made %s beside %s", again.ProviderID, made.ProviderID)
	}
	if last := func(id string) string { return id[strings.LastIndex(id, "/")+1:] }; last(made.ProviderID) == last(other.ProviderID) {
		t.Errorf("the provider IDs %q and %q must differ in their last segment", made.ProviderID, other.ProviderID)
	}
	if found, err := s.New().Get(t.Context(), first); err != nil || found.ProviderID != made.ProviderID {
		t.Errorf("Get must find the instance by the machine's ID alone: %+v, %v", found, err)
	}
	// A tenant can write IDs.
	thief := first
	thief.Namespace, thief.Cluster.Namespace, thief.ProviderID = "elsewhere", "elsewhere", made.ProviderID
	if _, err := s.New().Get(t.Context(), thief); err == nil {
		t.Error("Get found an instance of another namespace")
	}
	_, _ = s.New().Delete(t.Context(), thief)
	s.delete(t, second)
	s.delete(t, second)
	s.wantAbsent(t, second, "after Delete")
	if _, err := s.New().Get(t.Context(), first); err != nil {
		t.Errorf("the deletion of other machines took this one: %v", err)
	}
}

// until repeats a step for as long as it asks to be waited for.
func until(t *testing.T, what string, step func(context.Context) (drivers.Progress, error)) {
	t.Helper()
	for {
		// Clean-ups run after the test's own context has ended.
		progress, err := step(context.WithoutCancel(t.Context()))
		if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
			progress, err = drivers.Wait(later.After, err.Error()), nil
		}
		if err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		if progress.Done() {
			return
		}
		<-time.After(max(progress.RetryAfter, 10*time.Millisecond))
	}
}

func (s Suite) infrastructure(t *testing.T, cluster drivers.Ref) {
	t.Helper()
	if _, ok := s.New().(drivers.Infrastructure); !ok {
		return
	}
	request := drivers.InfrastructureRequest{Cluster: cluster, Config: s.Config, Credential: s.Credential}
	for range 2 {
		t.Cleanup(func() {
			until(t, "DeleteInfrastructure", func(ctx context.Context) (drivers.Progress, error) {
				return s.New().(drivers.Infrastructure).DeleteInfrastructure(ctx, request)
			})
		})
		until(t, "EnsureInfrastructure", func(ctx context.Context) (drivers.Progress, error) {
			result, err := s.New().(drivers.Infrastructure).EnsureInfrastructure(ctx, request)
			if request.Endpoint != "" && result.Endpoint != request.Endpoint && result.Progress.Done() {
				t.Errorf("the endpoint %s became %s", request.Endpoint, result.Endpoint)
			}
			request.Endpoint = result.Endpoint
			return result.Progress, err
		})
	}
}

func (s Suite) create(t *testing.T, m drivers.Machine) (instance drivers.Instance) {
	t.Helper()
	exists := false
	until(t, "Create and Update", func(ctx context.Context) (_ drivers.Progress, err error) {
		if !exists {
			instance, err = s.New().Create(ctx, m)
			exists = err == nil || errors.Is(err, drivers.ErrAlreadyExists)
		}
		if exists {
			instance, err = s.New().Update(ctx, m)
		}
		return instance.Progress, err
	})
	if instance.ProviderID == "" || !slices.ContainsFunc(instance.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP }) {
		t.Errorf("an instance that is done needs a provider ID and an InternalIP: %+v", instance)
	}
	return instance
}

func (s Suite) delete(t *testing.T, m drivers.Machine) {
	t.Helper()
	until(t, "Delete of "+m.Name, func(ctx context.Context) (drivers.Progress, error) { return s.New().Delete(ctx, m) })
}

func (s Suite) wantAbsent(t *testing.T, m drivers.Machine, when string) {
	t.Helper()
	if _, err := s.New().Get(t.Context(), m); !errors.Is(err, drivers.ErrNotFound) {
		t.Errorf("Get %s must be ErrNotFound: %v", when, err)
	}
}
