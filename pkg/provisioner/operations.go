package provisioner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// labelRequests ties Operations and EtcdSnapshots to their Cluster, whose passes do the rest.
func (p *Provisioner) labelRequests() {
	r := p.runtime
	orphan := func(request metav1.Object, cluster string, phase *v1.OperationPhase, message *string) (lifecycle.Result, error) {
		if _, exists := r.Clusters.Get(request.GetNamespace(), cluster); !exists && *phase == "" {
			*phase, *message = v1.OperationPending, fmt.Sprintf("waiting for Cluster %s to exist", cluster)
		}
		return lifecycle.Result{}, nil
	}
	r.Operations.Handle(lifecycle.Handlers[*v1.Operation]{
		Prepare: func(o *v1.Operation) { machinegroup.Belong(p.env(), &o.ObjectMeta, o.Spec.ClusterName) },
		Change: func(_ context.Context, o *v1.Operation) (lifecycle.Result, error) {
			return orphan(o, o.Spec.ClusterName, &o.Status.Phase, &o.Status.Message)
		},
	})
	r.EtcdSnapshots.Handle(lifecycle.Handlers[*v1.EtcdSnapshot]{
		Prepare: func(o *v1.EtcdSnapshot) { machinegroup.Belong(p.env(), &o.ObjectMeta, o.Spec.ClusterName) },
		Change: func(_ context.Context, o *v1.EtcdSnapshot) (lifecycle.Result, error) {
			return orphan(o, o.Spec.ClusterName, &o.Status.Phase, &o.Status.Message)
		},
	})
}

// openOperations returns those that are not finished, oldest first.
func (s *pass) openOperations() []*v1.Operation {
	open := slices.DeleteFunc(s.runtime.Operations.InCluster(s.cluster.Namespace, s.cluster.Name), func(o *v1.Operation) bool {
		return o.Status.Phase.Final() || o.DeletionTimestamp != nil
	})
	// Times are in whole seconds, so one that has begun is put first for good.
	waits := func(o *v1.Operation) bool {
		return o.Spec.Type == v1.OperationRestore || o.Status.Phase != v1.OperationRunning && o.Status.Phase != v1.OperationHeld
	}
	slices.SortStableFunc(open, func(a, b *v1.Operation) int {
		return cmp.Or(strings.Compare(fmt.Sprint(waits(a)), fmt.Sprint(waits(b))), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return open
}

// nextRestore returns the newest, so that one which is stuck can be overruled.
func (s *pass) nextRestore() *v1.Operation {
	for _, o := range slices.Backward(s.openOperations()) {
		if o.Spec.Type == v1.OperationRestore {
			return o
		}
	}
	return nil
}

func (s *pass) tell(ctx context.Context, o *v1.Operation, phase v1.OperationPhase, message string) error {
	status := v1.OperationStatus{Phase: phase, ObservedGeneration: o.Generation, Message: s.secrets.Text(message)}
	if o.Status == status {
		return nil
	}
	if phase != o.Status.Phase && phase != v1.OperationPending {
		kind := map[bool]string{true: corev1.EventTypeWarning, false: corev1.EventTypeNormal}[phase == v1.OperationFailed]
		s.runtime.Events.Event(s.cluster, kind, string(o.Spec.Type)+string(phase), strings.TrimSpace("operation "+o.Name+" "+status.Message))
	}
	// A patch meets no conflict, and the UID keeps it from another of that name.
	patch, _ := json.Marshal(map[string]json.RawMessage{"metadata": fmt.Appendf(nil, `{"uid":%q}`, o.UID), "status": statusPatch(status)})
	return s.unlessOvertaken(s.runtime.Operations.PatchStatus(ctx, o.Namespace, o.Name, patch))
}

// statusPatch names every field, since a merge patch leaves alone what it does not name.
func statusPatch(status v1.OperationStatus) json.RawMessage {
	message, _ := json.Marshal(status.Message)
	return fmt.Appendf(nil, `{"phase":%q,"observedGeneration":%d,"message":%s}`, status.Phase, status.ObservedGeneration, message)
}

// operate takes a step of the Operation whose turn it is, and reports whether that was this pass's call to the engine.
func (s *pass) operate(ctx context.Context) (called bool, err error) {
	operator, able := drivers.As[drivers.Operator](s.engine)
	for _, o := range s.openOperations() {
		if !able {
			err = errors.Join(err, s.tell(ctx, o, v1.OperationFailed, fmt.Sprintf("the %s engine has no operations", s.engine.Info().Name)))
		} else if o.Spec.Type == v1.OperationResume && s.state.Applied != nil && s.state.Busy != v1.OperationRestore {
			err = errors.Join(err, s.resume(ctx, operator, o))
		}
	}
	open := slices.DeleteFunc(s.openOperations(), func(o *v1.Operation) bool { return o.Spec.Type == v1.OperationResume })
	if err != nil || len(open) == 0 || !able {
		return false, err
	}
	next, obstacle := cmp.Or(s.nextRestore(), open[0]), ""
	switch restore := next.Spec.Type == v1.OperationRestore; {
	case restore && s.state.Initialized && (s.running() != nil || s.desired != nil):
	case s.state.Applied == nil:
		next, obstacle = nil, "the cluster to be created"
	case next.Spec.Machine != "" && s.window != "":
	case s.underWay() && s.state.Busy == "" && next.Status.Phase != v1.OperationRunning:
		next, obstacle = nil, "the change that has begun"
		if s.window != "" {
			obstacle = "an unfinished change, which is held until " + s.window
		}
	}
	for _, o := range open {
		if next != nil {
			obstacle = "the operation " + next.Name
		}
		if o != next && o.Status.Phase != v1.OperationRunning && o.Status.Phase != v1.OperationHeld {
			err = errors.Join(err, s.tell(ctx, o, v1.OperationPending, "waiting for "+obstacle))
		}
	}
	if next == nil || err != nil {
		return false, err
	}
	correctFailedRestore(&s.state.State, next, s.usableSpec())
	if s.backingOff(s.state.OperationFailure, attemptKey(next, s.usableSpec())) {
		s.wait("OperationFailed", fmt.Sprintf("the next try at the operation %s: %s", next.Name, s.state.OperationFailure.Message))
		// Any other call would take a rotation past the phase that it is to be held at.
		return s.state.Busy != "" || s.state.Applied == nil, nil
	}
	return true, s.advance(ctx, operator, next)
}

// operationSpec is the spec that an operation runs under.
func (s *pass) operationSpec(o *v1.Operation) *store.Spec {
	if s.state.Applied == nil && s.desired != nil {
		s.state.Driver, s.state.Attempt, s.state.Failure = s.desired.Config.Driver, s.desired, nil
	}
	if o.Spec.Machine != "" && s.underWay() {
		s.applying = s.state.Attempt
		return s.applying
	}
	spec := s.running()
	if o.Spec.Type == v1.OperationRestore && s.desired != nil {
		// A cluster that is down cannot take on a corrected bucket, key or way to the bucket first.
		current := *spec
		current.Config.Proxy, current.Config.TrustedCAs = s.desired.Config.Proxy, s.desired.Config.TrustedCAs
		current.Config.Snapshots, spec = s.desired.Config.Snapshots, &current
		s.applying = spec
	}
	return spec
}

func (s *pass) advance(ctx context.Context, operator drivers.Operator, o *v1.Operation) error {
	var last drivers.Result
	done, err := s.step(ctx, func(ctx context.Context, r drivers.Request) (_ drivers.Result, err error) {
		operation := drivers.Operation{ID: string(o.UID), OperationSpec: o.Spec}
		operation.Snapshot = s.snapshotToRestore(o.Spec.Snapshot)
		if o.Spec.KeySecret != "" {
			if operation.SnapshotKey, err = s.snapshotKey(ctx, o.Spec.KeySecret); err != nil {
				return last, err
			}
		}
		last, err = operator.Operate(ctx, r, operation)
		return last, err
	}, s.operationSpec(o))
	phase, message := v1.OperationRunning, last.Progress.String()
	switch failure, failed := errors.AsType[engineError](err); {
	case failed && errors.Is(failure.error, drivers.ErrInvalidConfig):
		phase, message, s.state.OperationFailure = v1.OperationFailed, failure.Error(), nil
	case failed:
		s.state.OperationFailure = s.fail(s.state.OperationFailure, attemptKey(o, s.usableSpec()), "OperationFailed", firstMemberDelay, failure.error)
		message = v1.RetryingAfter + failure.Error()
		s.wait("OperationFailed", fmt.Sprintf("the next try at the operation %s: %v", o.Name, failure))
	case err != nil:
		return err
	case done:
		phase, message, s.state.OperationFailure = v1.OperationSucceeded, "", nil
	case last.Held:
		phase = v1.OperationHeld
	}
	// The engine's word that it is done is stored first, so that a lost status cannot have it done twice.
	if err := s.save(ctx); err != nil {
		return err
	}
	if phase.Final() {
		s.again(0)
	}
	if done && o.Spec.Type == v1.OperationRestore {
		if err := s.overrule(ctx, o, func(other v1.OperationSpec) bool { return other.Type == v1.OperationRestore }); err != nil {
			return err
		}
	}
	return s.tell(ctx, o, phase, message)
}

// overrule ends the operations that would undo another.
func (s *pass) overrule(ctx context.Context, winner *v1.Operation, match func(v1.OperationSpec) bool) (err error) {
	for _, o := range s.openOperations() {
		if o.UID != winner.UID && match(o.Spec) && !winner.CreationTimestamp.Before(&o.CreationTimestamp) {
			err = errors.Join(err, s.tell(ctx, o, v1.OperationFailed, "it was overruled by the operation "+winner.Name))
		}
	}
	return err
}

// resume waits for no turn, since other work may be waiting for that very node.
func (s *pass) resume(ctx context.Context, operator drivers.Operator, o *v1.Operation) error {
	request, err := s.request(ctx, s.state.Applied)
	if err == nil {
		err = s.overrule(ctx, o, func(other v1.OperationSpec) bool {
			return other.Machine == o.Spec.Machine && other.Type != v1.OperationResume
		})
	}
	if err != nil {
		return err
	}
	result, failure := operator.Operate(ctx, request, drivers.Operation{ID: string(o.UID), OperationSpec: o.Spec})
	s.keep(result)
	switch err := s.save(ctx); {
	case err != nil:
		return err
	case errors.Is(failure, drivers.ErrInvalidConfig):
		return s.tell(ctx, o, v1.OperationFailed, failure.Error())
	case failure != nil:
		return failure
	case !result.Progress.Done():
		s.again(time.Second)
		return s.tell(ctx, o, v1.OperationRunning, result.Progress.String())
	}
	return s.tell(ctx, o, v1.OperationSucceeded, "")
}

// keepRestored records that every node runs the snapshot's version, under a spec that is to be applied once more.
func (s *pass) keepRestored(version string) {
	applied := *s.running()
	applied.Hash, applied.Target, applied.Config.Version = digest(s.state.Salt, applied.Hash), "", version
	s.state.Applied, s.state.Attempt = &applied, nil
	s.state.VersionHold = newVersionHold(s.cluster, version, s.now)
	if s.desired != nil && s.desired.Config.Version != version {
		// The failure is that of the upgrade, which the restore has undone.
		s.state.Failure = nil
	}
	s.runtime.Events.Event(s.cluster, corev1.EventTypeNormal, v1.ReasonRestored, "the cluster runs on the snapshot's data, with "+version)
	s.wait("Engine", "its spec to be applied to what was restored")
	s.again(0)
}
