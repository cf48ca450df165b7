package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// remove is the Remove handler. Each step must be done before the next starts.
func (s *pass) remove(ctx context.Context) error {
	if s.paused = policy.Paused(s.cluster, nil); s.paused {
		return nil
	}
	var steps []func(context.Context) (done bool, err error)
	switch policy.OfTerminating(s.cluster) {
	case policy.Held:
		return s.awaitUnprotection(ctx)
	case policy.Orphaned:
		steps = append(steps, s.removeMachines, s.keepOrphan)
	default:
		steps = append(steps, s.takeFinalSnapshot, s.removeMachines, s.removeFromEngine, s.removeInfrastructure)
	}
	if s.cluster.Annotations[v1.AnnotationRetry] != "" {
		s.memo.removeFailure = nil
		delete(s.cluster.Annotations, v1.AnnotationRetry)
		if err := s.runtime.Clusters.Save(ctx, s.cluster); err != nil {
			return err
		}
	}
	if err := s.load(ctx); err != nil && !policy.Marked(s.cluster, v1.AnnotationAbandon) {
		return fmt.Errorf("%w; %s", err, s.abandonHint())
	} else if err != nil {
		if err := store.RecordAbandoned(ctx, s.runtime.Client.Kube, s.ref(), "state", "All that its drivers made, since its state could not be read: "+err.Error()); err != nil {
			return err
		}
		s.state = &store.Record{}
	}
	// State that is someone else's is not this cluster's to wait for, or to delete.
	if s.waits, s.foreign = nil, s.state == nil; s.foreign {
		s.state = &store.Record{}
	}
	rememberSnapshotKeys(&s.state.State, s.cluster)
	for _, step := range steps {
		if done, err := step(ctx); !done || err != nil {
			return err
		}
	}
	if err := s.deleteKubeconfig(ctx); err != nil {
		return err
	}
	if !s.foreign {
		if err := errors.Join(deleteParts(ctx, s, s.runtime.Operations), deleteParts(ctx, s, s.runtime.EtcdSnapshots), s.settleSnapshotKeys(ctx)); err != nil {
			return err
		}
		if err := s.store.Delete(ctx, s.cluster.Namespace, s.cluster.Name); err != nil {
			return err
		}
	}
	s.removed = true
	return nil
}

func (s *pass) abandonHint() string {
	return fmt.Sprintf("`slipway delete cluster %s --abandon -n %s` ends the deletion and records what may remain", s.cluster.Name, s.cluster.Namespace)
}

// deleteParts deletes in the background: the order in which Machines go is removeMachines' to keep.
func deleteParts[T lifecycle.Object](ctx context.Context, s *pass, parts *lifecycle.Kind[T]) (err error) {
	for _, part := range parts.InCluster(s.cluster.Namespace, s.cluster.Name) {
		if part.GetDeletionTimestamp() == nil {
			err = errors.Join(err, parts.Delete(ctx, part, metav1.DeletePropagationBackground))
		}
	}
	return err
}

// removeMachines holds the control plane's instances, by the leave hook, until the workers' are gone.
func (s *pass) removeMachines(ctx context.Context) (bool, error) {
	r := s.runtime
	var err error
	// Parts that outlived an earlier cluster of this name are not this one's to delete.
	if !s.foreign {
		err = errors.Join(deleteParts(ctx, s, r.MachineDeployments), deleteParts(ctx, s, r.MachineSets), deleteParts(ctx, s, r.ControlPlanes))
	}
	all := s.machines()
	for _, m := range all {
		if m.DeletionTimestamp == nil {
			err = errors.Join(err, r.Machines.Delete(ctx, m, metav1.DeletePropagationBackground))
		}
	}
	next, what := slices.DeleteFunc(slices.Clone(all), func(m *v1.Machine) bool {
		return m.Spec.HasRole(v1.RoleEtcd) || m.Spec.HasRole(v1.RoleControlPlane)
	}), "workers"
	if len(next) == 0 {
		next, what = all, "control-plane machines"
	}
	var left []string
	for _, m := range next {
		err, left = errors.Join(err, s.release(ctx, m)), append(left, describeMachine(m))
	}
	if len(left) > 0 {
		s.wait("Machines", fmt.Sprintf("its %s to be deleted: %s", what, conditions.List(left, ", ")))
		s.again(recheck)
	}
	return len(left) == 0, err
}

func (s *pass) removeFromEngine(ctx context.Context) (bool, error) {
	spec := cmp.Or(s.state.Attempt, s.state.Applied)
	if spec == nil {
		// With the state lost, the engine can still find by the cluster's ID what it made.
		if !policy.Initialized(s.cluster) || s.state.Stored() {
			return true, nil
		}
		engine := s.cluster.Spec.Engine
		spec = &store.Spec{Config: drivers.Configuration{Driver: engine.Driver}}
		if engine.Config != nil {
			spec.Config.DriverConfig = engine.Config.Raw
		}
	}
	return s.confirm(ctx, "engine-"+spec.Config.Driver, "what the "+spec.Config.Driver+" engine made", func() (progress drivers.Progress, err error) {
		if s.engine, err = s.drivers.Engine(spec.Config.Driver); err != nil || s.engine.Info().Adopts {
			return progress, err
		}
		// The credential is the one that the spec names now, so that a revoked one can be replaced.
		current := *spec
		current.CredentialSecret = cmp.Or(s.cluster.Spec.Engine.CredentialSecret, spec.CredentialSecret)
		request, err := s.request(ctx, &current)
		if err != nil {
			return progress, err
		}
		request.Initialized = request.Initialized || policy.Initialized(s.cluster)
		result, err := s.engine.Remove(ctx, request)
		if s.keep(result); err == nil && result.Progress.Done() {
			s.state.Applied, s.state.Attempt = nil, nil
		}
		return result.Progress, err
	})
}

func (s *pass) removeInfrastructure(ctx context.Context) (bool, error) {
	names := slices.Sorted(maps.Keys(s.state.Infrastructure))
	if !s.state.Stored() {
		names = s.cluster.Status.Infrastructure
	}
	for _, name := range names {
		done, err := s.confirm(ctx, "infrastructure-"+name, "the infrastructure of the "+name+" driver", func() (drivers.Progress, error) {
			driver, err := s.drivers.MachineDriver(name)
			infrastructure, ok := drivers.As[drivers.Infrastructure](driver)
			if !ok {
				return drivers.Progress{}, err
			}
			request, err := s.infrastructureRequest(ctx, driver, s.state.Infrastructure[name])
			if err != nil {
				return drivers.Progress{}, err
			}
			return infrastructure.DeleteInfrastructure(ctx, request)
		})
		if !done {
			return false, err
		}
	}
	return true, nil
}

// confirm asks a driver to remove something until it says that it is gone, or the deletion is abandoned.
func (s *pass) confirm(ctx context.Context, key, what string, remove func() (drivers.Progress, error)) (bool, error) {
	abandon, attempt := policy.Marked(s.cluster, v1.AnnotationAbandon), fmt.Sprint(key, s.cluster.Generation)
	if last := s.memo.removeFailure; !abandon && s.backingOff(last, attempt) {
		s.wait("RemoveFailed", fmt.Sprintf("the removal of %s: %s; %s", what, last.Message, s.abandonHint()))
		return false, nil
	}
	progress, err := remove()
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		progress, err = drivers.Wait(later.After, err.Error()), nil
	}
	switch {
	case errors.Is(err, drivers.ErrNotFound), err == nil && progress.Done():
		return true, nil
	case abandon:
		cause := progress.String()
		if err != nil {
			cause = err.Error()
		}
		text := s.secrets.Text(fmt.Sprintf("%s, with the cluster ID %s: %s", what, s.ref().ID, cause))
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "Abandoned", text)
		return true, store.RecordAbandoned(ctx, s.runtime.Client.Kube, s.ref(), key, text)
	case err != nil:
		failure := s.fail(s.memo.removeFailure, attempt, "RemoveFailed", firstRemoveDelay, errors.New(err.Error()))
		if soon := s.now.Add(time.Minute); failure.NextRetry.After(soon) {
			failure.NextRetry = soon
			s.again(time.Minute)
		}
		s.memo.removeFailure = failure
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, failure.Reason, failure.Message)
		s.wait("RemoveFailed", fmt.Sprintf("the removal of %s: %s; %s", what, failure.Message, s.abandonHint()))
	default:
		s.wait("Removing", fmt.Sprintf("the removal of %s: %s", what, progress.WaitingFor))
		s.againFor(progress)
	}
	if !s.state.Stored() {
		return false, nil
	}
	return false, unlessNamespaceGoes(s.save(ctx))
}

// keepOrphan leaves a person the credentials of a cluster that runs on without Slipway.
func (s *pass) keepOrphan(ctx context.Context) (bool, error) {
	if engine, err := s.drivers.Engine(s.state.Driver); s.state.Access == nil || err == nil && engine.Info().Adopts {
		return true, nil
	}
	if err := unlessNamespaceGoes(s.store.Keep(ctx, s.state, policy.OrphanSecretName(s.ref()))); err != nil {
		return false, err
	}
	// The namespace may be deleted now or later. Two of them can have an orphan of one name and ID, so it goes into the hash.
	name := policy.OrphanSecretName(drivers.Ref{Name: s.cluster.Name, ID: s.cluster.Namespace + "/" + s.ref().ID})
	if err := s.store.KeepIn(ctx, s.state, keptKeysNamespace, name, keptKeyLabels(s.ref())); err != nil {
		return false, err
	}
	s.announceKept(keptKeysNamespace, name, "the certificate authorities and the kubeconfig of the orphaned cluster "+s.ref().String()+" are")
	return true, nil
}

// unlessNamespaceGoes drops the refusal to make a Secret in a namespace that is being deleted.
func unlessNamespaceGoes(err error) error {
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}
