package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/target"
	sshdriver "slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// unfitHosts returns all that is wrong with a new cluster's servers, once each has been judged.
func unfitHosts(machines []v1.Machine) (unfit error) {
	for _, m := range machines {
		ready := conditions.Get(m.Status.Conditions, v1.ConditionReady)
		switch {
		case m.Spec.Driver != sshdriver.Name || m.Spec.ProviderID != "" || ready.Reason == "Throttled":
		case ready.Reason != v1.ReasonError || m.Annotations[v1.AnnotationRetry] != "":
			return nil
		default:
			_, cause, _ := strings.Cut(ready.Message, "instance: ")
			unfit = errors.Join(unfit, errors.New(cmp.Or(cause, ready.Message)))
		}
	}
	if unfit != nil {
		return Final(fmt.Errorf("no host has been changed, and the server keeps trying:\n%w", unfit))
	}
	return nil
}

// Cluster shows the steps that a cluster still has before it.
func (w Waiter) Cluster(ctx context.Context, to *target.Target, namespace, name string) error {
	holds := func(kind string) func(*v1.Cluster) bool {
		return func(c *v1.Cluster) bool { return conditions.True(c.Status.Conditions, kind) }
	}
	cluster, err := to.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if cluster.Status.Phase == v1.ClusterPending {
		if err := to.Service().Clusters().RetryMachines(ctx, namespace, name); err != nil {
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
		err := w.ui.Steps.Run(fmt.Sprintf("Cluster %s: %s", name, step.name), func() error {
			return w.Poll(ctx, func() (string, error) {
				seen, err := to.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
				if err != nil {
					return "", err
				}
				if !answered(seen) {
					return service.NoServer, nil
				}
				if err := w.stuck(ctx, to, seen); err != nil || step.reached(seen) {
					return "", err
				}
				return w.ProgressOf(seen), nil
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
	return status.ObservedGeneration >= cluster.Generation && (status.Phase == v1.ClusterPaused || !retrying && !resuming && !refreshUnseen(cluster))
}

// refreshUnseen is true until the status shows that a refresh has been requested or canceled.
func refreshUnseen(cluster *v1.Cluster) bool {
	request := cluster.Annotations[v1.AnnotationRefresh]
	if request == "" {
		return cluster.RefreshRequested()
	}
	offered := conditions.Get(cluster.Status.Conditions, v1.ConditionOutdated).Reason == v1.ReasonRefreshAvailable
	return offered && cluster.Status.Defaults != nil && request == cluster.Status.Defaults.RefreshID
}

// stuck says why a cluster will not become ready while a person watches, or returns nil.
func (w Waiter) stuck(ctx context.Context, to *target.Target, cluster *v1.Cluster) error {
	switch failure := cluster.Status.Failure; {
	case cluster.DeletionTimestamp != nil:
		return Final(errors.New("it is being deleted"))
	case cluster.Status.Phase == v1.ClusterPaused:
		return Final(errors.New("it is paused" + w.AdviceOf(cluster)))
	case failure != nil && failure.NextRetry == nil:
		return Final(errors.New(failure.Message + w.AdviceOf(cluster)))
	case failure != nil && failure.NextRetry.After(time.Now()):
		next := failure.NextRetry.Local().Format(time.TimeOnly)
		return Final(fmt.Errorf("%s\nThe server tries again at %s, or at once if the spec changes%s", failure.Message, next, w.AdviceOf(cluster)))
	case failure == nil && !conditions.True(cluster.Status.Conditions, v1.ConditionWaiting) && failedAddons(cluster) != nil:
		// All else is done.
		return Final(fmt.Errorf("%w%s", failedAddons(cluster), w.AdviceOf(cluster)))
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
			return Final(fmt.Errorf("machine %s: %s", m.Name, m.Status.FailureMessage))
		}
	}
	return nil
}

func failedAddons(cluster *v1.Cluster) (failures error) {
	for _, addon := range cluster.Status.Addons {
		if addon.State == v1.AddonFailed {
			failures = errors.Join(failures, fmt.Errorf("addon %s is not ready: %s", addon.Name, addon.Message))
		}
	}
	return failures
}

// ProgressOf says on one line what a cluster waits for, and what a person must do if that needs one.
// It is never empty, which Poll would take for the end of the wait.
func (w Waiter) ProgressOf(cluster *v1.Cluster) string {
	status := cluster.Status
	if len(status.Waits) == 0 {
		return cmp.Or(status.Message, string(status.Phase), service.NoServer)
	}
	cause := status.Waits[0]
	if !cause.NeedsAttention {
		return cmp.Or(cause.Message, service.NoServer)
	}
	return strings.TrimSpace("needs attention: " + cause.Message + ". " + w.remedyOf(cause))
}

// AdviceOf returns a line to add to the error of a cluster that needs attention, or "".
func (w Waiter) AdviceOf(cluster *v1.Cluster) string {
	waits := cluster.Status.Waits
	if len(waits) == 0 || !waits[0].NeedsAttention || w.remedyOf(waits[0]) == "" {
		return ""
	}
	return "\nTo do: " + w.remedyOf(waits[0])
}

func (w Waiter) remedyOf(wait v1.Wait) string {
	if wait.Command == "" {
		return wait.Remedy
	}
	return strings.TrimSpace(wait.Remedy + " The command is `" + w.flags.Complete(wait.Command) + "`")
}
