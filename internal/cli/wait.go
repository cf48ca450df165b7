package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const noServer = service.NoServer

// poll asks look until it has nothing left to wait for. It sits out an API server that is away.
func (a *app) poll(ctx context.Context, look func() (waiting string, err error)) error {
	last := ""
	for started := time.Now(); ; {
		waiting, err := look()
		_, final := errors.AsType[finalError](err)
		switch {
		case final || apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			return err
		case err == nil && waiting == "":
			return nil
		case err == nil:
			last = waiting
		case ctx.Err() == nil:
			last = err.Error()
		}
		a.steps.Detail(last)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %s", context.Cause(ctx), last)
		case <-time.After(min(100*time.Millisecond+time.Since(started)/200, 2*time.Second)):
		}
	}
}

// finalError is a state that waiting will not change.
type finalError struct{ error }

func (a *app) awaitAll(ctx context.Context, to *target.Target, documents []*manifest.Document) (err error) {
	for _, d := range documents {
		switch d.Object.GetKind() {
		case "Cluster":
			err = a.awaitCluster(ctx, to, d.Object.GetNamespace(), d.Object.GetName())
		case "Operation", "EtcdSnapshot":
			err = a.awaitRequest(ctx, to, d.Object, "Waiting until it is done")
		case "ControlPlane", "MachineDeployment", "MachineSet", "Machine":
			err = a.awaitReady(ctx, to, d.Object)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", d, err)
		}
	}
	return nil
}

// awaitCluster shows the steps that a cluster still has before it.
func (a *app) awaitCluster(ctx context.Context, to *target.Target, namespace, name string) error {
	holds := func(kind string) func(*v1.Cluster) bool {
		return func(c *v1.Cluster) bool { return conditions.True(c.Status.Conditions, kind) }
	}
	cluster, err := to.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if cluster.Status.Phase == v1.ClusterPending {
		if err := retryMachines(ctx, to, namespace, name); err != nil {
			return err
		}
	}
	created := cluster.Spec.ControlPlane == nil || holds(v1.ConditionProvisioned)(cluster)
	for _, step := range []struct {
		name    string
		skip    bool
		reached func(*v1.Cluster) bool
	}{
		{"Making the first machines", created, func(c *v1.Cluster) bool {
			return conditions.Get(c.Status.Conditions, v1.ConditionPending).Status == metav1.ConditionFalse
		}},
		{"Starting Kubernetes", created, holds(v1.ConditionProvisioned)},
		{"Waiting until it is ready", false, func(c *v1.Cluster) bool { return c.Status.Phase == v1.ClusterReady }},
	} {
		if step.skip {
			continue
		}
		err := a.steps.Run(fmt.Sprintf("Cluster %s: %s", name, step.name), func() error {
			return a.poll(ctx, func() (string, error) {
				seen, err := to.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
				if err != nil {
					return "", err
				}
				if !answered(seen) {
					return noServer, nil
				}
				if err := a.stuck(ctx, to, seen); err != nil || step.reached(seen) {
					return "", err
				}
				return a.progressOf(seen), nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// answered reports whether a Cluster's status follows its latest edit, and the requests in its annotations.
func answered(cluster *v1.Cluster) bool {
	status := cluster.Status
	retrying := cluster.Annotations[v1.AnnotationRetry] != ""
	resuming := status.VersionHold != nil && cluster.Annotations[v1.AnnotationResumeUpgrade] == status.VersionHold.ID && status.Phase == v1.ClusterReady
	return status.ObservedGeneration >= cluster.Generation && (status.Phase == v1.ClusterPaused || !retrying && !resuming)
}

// stuck says why a cluster will not become ready while a person watches, or returns nil.
func (a *app) stuck(ctx context.Context, to *target.Target, cluster *v1.Cluster) error {
	switch failure := cluster.Status.Failure; {
	case cluster.DeletionTimestamp != nil:
		return finalError{errors.New("it is being deleted")}
	case cluster.Status.Phase == v1.ClusterPaused:
		return finalError{errors.New("it is paused" + a.adviceOf(cluster))}
	case failure != nil && failure.NextRetry == nil:
		return finalError{errors.New(failure.Message + a.adviceOf(cluster))}
	case failure != nil && failure.NextRetry.After(time.Now()):
		next := failure.NextRetry.Local().Format(time.TimeOnly)
		return finalError{fmt.Errorf("%s\nThe server tries again at %s, or at once if the spec changes%s", failure.Message, next, a.adviceOf(cluster))}
	case cluster.Status.Phase == v1.ClusterReady || cluster.Generation > 1 && cluster.Status.Phase != v1.ClusterPending:
		// After an edit, a failed Machine may be the very one that is being replaced.
		return nil
	}
	machines, err := to.Machines(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name, Limit: 500})
	if err != nil {
		return nil //nolint:nilerr // The Cluster's own status will do for one who may not list Machines.
	}
	if err := unfitHosts(machines.Items); err != nil && cluster.Status.Phase == v1.ClusterPending {
		return err
	}
	for _, m := range machines.Items {
		if m.Status.FailureReason == v1.ReasonInvalidConfiguration && m.DeletionTimestamp == nil && cluster.Generation == 1 {
			return finalError{fmt.Errorf("machine %s: %s", m.Name, m.Status.FailureMessage)}
		}
	}
	return nil
}

// summary is the part of a status that all kinds share.
type summary struct {
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func readyOf(object *unstructured.Unstructured) (ready metav1.Condition, current bool) {
	var s summary
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &s) != nil {
		return ready, false
	}
	return conditions.Get(s.Status.Conditions, v1.ConditionReady), s.Status.ObservedGeneration >= object.GetGeneration()
}

func (a *app) awaitReady(ctx context.Context, to *target.Target, object *unstructured.Unstructured) error {
	return a.steps.Run(fmt.Sprintf("%s %s: Waiting until it is ready", object.GetKind(), object.GetName()), func() error {
		return a.poll(ctx, func() (string, error) {
			seen, err := resourceOf(to, object).Get(ctx, object.GetName(), metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			switch ready, current := readyOf(seen); {
			case !current:
				return noServer, nil
			case ready.Status == metav1.ConditionTrue:
				return "", nil
			case ready.Reason == v1.ReasonInvalidConfiguration || ready.Reason == "ProgressDeadlineExceeded" || ready.Reason == "Paused":
				return "", finalError{errors.New(ready.Message)}
			default:
				return cmp.Or(ready.Message, "not ready"), nil
			}
		})
	})
}
