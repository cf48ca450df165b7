package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/snapshots"
	"slipway.dev/slipway/pkg/provisioner/status"
	"slipway.dev/slipway/pkg/store"
)

// longestRemovalBackoff is short, since somebody is usually waiting for the deletion.
const longestRemovalBackoff = time.Minute

// reconcileDeletion handles a Cluster that is being deleted. Each step must be done before the next starts.
// The steps work from the state and the raw spec. They resolve no effective spec, since an invalid spec or a deleted Secret must not block them.
func reconcileDeletion(ctx context.Context, s *scope.Scope, memory *memory) (found status.Findings, removed bool, err error) {
	if policy.Paused(s.Cluster, nil) {
		return status.Findings{Paused: true}, false, nil
	}
	if policy.OfTerminating(s.Cluster) == policy.Held {
		found.Outcome, err = awaitUnprotection(ctx, s)
		return found, false, err
	}
	orphaned := policy.OfTerminating(s.Cluster) == policy.Orphaned
	r, err := newRemoval(ctx, s, memory)
	if err != nil {
		return found, false, err
	}
	steps := []removalStep{r.takeFinalSnapshot, r.deleteMachines, r.removeFromEngine, r.removeInfrastructure, r.deleteRecords}
	if orphaned {
		steps = []removalStep{r.deleteMachines, r.keepOrphanCredentials, r.deleteRecords}
	}
	for _, step := range steps {
		if found.Outcome, err = step(ctx); err != nil || len(found.Outcome.Waits) > 0 {
			return found, false, err
		}
	}
	return found, true, nil
}

// removalStep is done when it returns neither a wait nor an error.
type removalStep func(context.Context) (scope.Outcome, error)

// removal takes a deleted Cluster apart.
type removal struct {
	scope  *scope.Scope
	memory *memory
	// foreign is true if the state Secret is another cluster's. Neither that nor what it describes is waited for or deleted.
	foreign bool
}

func newRemoval(ctx context.Context, s *scope.Scope, memory *memory) (r removal, err error) {
	r = removal{scope: s, memory: memory}
	if s.Cluster.Annotations[v1.AnnotationRetry] != "" {
		memory.removalFailure = nil
		delete(s.Cluster.Annotations, v1.AnnotationRetry)
		if err := s.Runtime.Clusters.Save(ctx, s.Cluster); err != nil {
			return r, err
		}
	}
	_, err = s.LoadState(ctx)
	if err != nil && !r.abandoned() {
		return r, fmt.Errorf("%w; %s", err, r.abandonHint())
	}
	if err != nil {
		text := "All that its drivers created, since its state could not be read: " + err.Error()
		if err := store.RecordAbandoned(ctx, s.Runtime.Client.Kube, s.Ref(), "state", text); err != nil {
			return r, err
		}
	}
	r.foreign = err == nil && s.State == nil
	s.State = cmp.Or(s.State, &store.Record{})
	snapshots.RecordKeys(&s.State.State, s.Cluster)
	return r, nil
}

func (r removal) abandoned() bool { return policy.Marked(r.scope.Cluster, v1.AnnotationAbandon) }

func (r removal) abandonHint() string {
	cluster := r.scope.Cluster
	return fmt.Sprintf("`slipway delete cluster %s --abandon -n %s` ends the deletion and records what may remain", cluster.Name, cluster.Namespace)
}

func (r removal) takeFinalSnapshot(ctx context.Context) (scope.Outcome, error) {
	return snapshots.TakeFinal(ctx, r.scope)
}

// deleteAll deletes in the background, since deleteMachines decides the order in which Machines are deleted.
func deleteAll[T lifecycle.Object](ctx context.Context, cluster *v1.Cluster, kind *lifecycle.Kind[T]) (err error) {
	for _, object := range kind.InCluster(cluster.Namespace, cluster.Name) {
		if object.GetDeletionTimestamp() == nil {
			err = errors.Join(err, kind.Delete(ctx, object, metav1.DeletePropagationBackground))
		}
	}
	return err
}

// deleteMachines keeps the control plane's instances, by their leave hooks, until the workers' are gone.
func (r removal) deleteMachines(ctx context.Context) (out scope.Outcome, err error) {
	s, runtime := r.scope, r.scope.Runtime
	if !r.foreign {
		err = errors.Join(
			deleteAll(ctx, s.Cluster, runtime.MachineDeployments),
			deleteAll(ctx, s.Cluster, runtime.MachineSets),
			deleteAll(ctx, s.Cluster, runtime.ControlPlanes),
		)
	}
	all := s.Machines()
	var workers []*v1.Machine
	for _, m := range all {
		if m.DeletionTimestamp == nil {
			err = errors.Join(err, runtime.Machines.Delete(ctx, m, metav1.DeletePropagationBackground))
		}
		if !m.Spec.HasRole(v1.RoleEtcd) && !m.Spec.HasRole(v1.RoleControlPlane) {
			workers = append(workers, m)
		}
	}
	next, what := workers, "workers"
	if len(workers) == 0 {
		next, what = all, "control-plane machines"
	}
	var left []string
	for _, m := range next {
		err = errors.Join(err, engine.Release(ctx, s, m))
		left = append(left, engine.DescribeMachine(m))
	}
	if len(left) > 0 {
		out.Wait("Machines", fmt.Sprintf("its %s to be deleted: %s", what, conditions.List(left, ", ")))
		out.Requeue(scope.Recheck)
	}
	return out, err
}

// specToRemove returns the spec that the engine's Remove gets, or nil if the engine has created nothing.
func specToRemove(cluster *v1.Cluster, state *store.Record) *store.Spec {
	given := cluster.Spec.Engine
	var spec store.Spec
	switch last := cmp.Or(state.Attempt, state.Applied); {
	case last != nil:
		spec = *last
	case state.Stored() || !policy.Initialized(cluster):
		return nil
	default:
		// The state is lost, but the engine can still find what it created by the cluster's ID.
		spec.Config.Driver = given.Driver
		if given.Config != nil {
			spec.Config.DriverConfig = given.Config.Raw
		}
	}
	// The credential is the one that the Cluster names now, so that a revoked one can be replaced.
	spec.CredentialSecret = cmp.Or(given.CredentialSecret, spec.CredentialSecret)
	return &spec
}

func (r removal) removeFromEngine(ctx context.Context) (scope.Outcome, error) {
	s := r.scope
	spec := specToRemove(s.Cluster, s.State)
	if spec == nil {
		return scope.Outcome{}, nil
	}
	name := spec.Config.Driver
	return r.untilGone(ctx, "engine-"+name, "what the "+name+" engine created", func() (progress drivers.Progress, err error) {
		client := engine.Client{Scope: s}
		if client.Engine, err = s.Drivers.Engine(name); err != nil || client.Engine.Info().Adopts {
			return progress, err
		}
		request, err := client.Request(ctx, spec)
		if err != nil {
			return progress, err
		}
		request.Initialized = request.Initialized || policy.Initialized(s.Cluster)
		progress, err = engine.Remove(ctx, client, request, &r.memory.engine)
		if err == nil && progress.Done() {
			s.State.Applied, s.State.Attempt = nil, nil
		}
		return progress, err
	})
}

func (r removal) removeInfrastructure(ctx context.Context) (out scope.Outcome, err error) {
	s := r.scope
	names := slices.Sorted(maps.Keys(s.State.Infrastructure))
	if !s.State.Stored() {
		names = s.Cluster.Status.Infrastructure
	}
	for _, name := range names {
		out, err = r.untilGone(ctx, "infrastructure-"+name, "the infrastructure of the "+name+" driver", func() (drivers.Progress, error) {
			driver, err := s.Drivers.MachineDriver(name)
			infrastructure, ok := drivers.As[drivers.Infrastructure](driver)
			if !ok {
				return drivers.Progress{}, err
			}
			request, err := infrastructureRequest(ctx, s, driver)
			if err != nil {
				return drivers.Progress{}, err
			}
			return infrastructure.DeleteInfrastructure(ctx, request)
		})
		if err != nil || len(out.Waits) > 0 {
			break
		}
	}
	return out, err
}

// untilGone asks a driver to remove something until the driver confirms that it is gone, or the deletion is abandoned.
func (r removal) untilGone(ctx context.Context, key, what string, remove func() (drivers.Progress, error)) (out scope.Outcome, err error) {
	s, attempt := r.scope, fmt.Sprint(key, r.scope.Cluster.Generation)
	awaitRetry := func(failure *store.Failure) {
		out.WaitForRetry("RemoveFailed", fmt.Sprintf("the removal of %s: %s; %s", what, failure.Message, r.abandonHint()), failure, s.Now)
	}
	if last := r.memory.removalFailure; !r.abandoned() && last.Blocks(attempt, s.Now) {
		awaitRetry(last)
		return out, nil
	}
	progress, err := remove()
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		progress, err = drivers.Wait(later.After, err.Error()), nil
	}
	switch {
	case errors.Is(err, drivers.ErrNotFound), err == nil && progress.Done():
		return out, nil
	case r.abandoned():
		cause := progress.String()
		if err != nil {
			cause = err.Error()
		}
		text := s.Redactor.Text(fmt.Sprintf("%s, with the cluster ID %s: %s", what, s.Ref().ID, cause))
		s.Warn("Abandoned", text)
		return out, store.RecordAbandoned(ctx, s.Runtime.Client.Kube, s.Ref(), key, text)
	case err != nil:
		// The error's kind is dropped, since no edit of a deleted Cluster is waited for.
		failure := s.NextFailure(r.memory.removalFailure, attempt, "RemoveFailed", scope.RemovalBackoff, errors.New(err.Error()))
		if latest := s.Now.Add(longestRemovalBackoff); failure.NextRetry.After(latest) {
			failure.NextRetry = latest
		}
		r.memory.removalFailure = failure
		s.Warn(failure.Reason, failure.Message)
		awaitRetry(failure)
	default:
		out.Wait("Removing", fmt.Sprintf("the removal of %s: %s", what, progress.WaitingFor))
		out.RequeueForProgress(progress)
	}
	if !s.State.Stored() {
		return out, nil
	}
	return out, scope.IgnoreTerminatingNamespace(s.SaveState(ctx))
}

// keepOrphanCredentials leaves the user the credentials of a cluster that runs on without Slipway.
func (r removal) keepOrphanCredentials(ctx context.Context) (out scope.Outcome, err error) {
	s, ref := r.scope, r.scope.Ref()
	if driver, err := s.Drivers.Engine(s.State.Driver); s.State.Access == nil || err == nil && driver.Info().Adopts {
		return out, nil
	}
	if err := scope.IgnoreTerminatingNamespace(s.Store.Keep(ctx, s.State, policy.OrphanSecretName(ref))); err != nil {
		return out, err
	}
	// The namespace may be deleted now or later. Two namespaces can have an orphan of one name and ID, so the namespace goes into the hash.
	name := policy.OrphanSecretName(drivers.Ref{Name: ref.Name, ID: ref.Namespace + "/" + ref.ID})
	if err := s.Store.KeepIn(ctx, s.State, snapshots.KeptKeysNamespace, name, snapshots.KeptKeyLabels(ref)); err != nil {
		return out, err
	}
	snapshots.AnnounceKept(s, snapshots.KeptKeysNamespace, name, "the certificate authorities and the kubeconfig of the orphaned cluster "+ref.String()+" are")
	return out, nil
}

// deleteRecords deletes what the management cluster holds of the cluster. The state is last, since it lists the snapshot keys.
func (r removal) deleteRecords(ctx context.Context) (out scope.Outcome, err error) {
	s := r.scope
	if err := (kubeconfigSecret{s}).delete(ctx); err != nil || r.foreign {
		return out, err
	}
	err = errors.Join(
		deleteAll(ctx, s.Cluster, s.Runtime.Operations),
		deleteAll(ctx, s.Cluster, s.Runtime.EtcdSnapshots),
		snapshots.KeepOrDeleteKeys(ctx, s),
	)
	if err != nil {
		return out, err
	}
	return out, s.Store.Delete(ctx, s.Cluster.Namespace, s.Cluster.Name)
}
