// Package workers looks after the Nodes of machines that run pods: their registration, their drains, and what keeps them from being Ready.
// It needs only the cluster's Kubernetes API, and knows nothing of etcd or of where the control plane runs.
package workers

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/remedy"
)

// annotationCordoned marks a Node that Slipway has cordoned. One that a person has cordoned stays so.
const annotationCordoned = "slipway.dev/cordoned"

func cordon(registered *corev1.Node) {
	if !registered.Spec.Unschedulable {
		registered.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&registered.ObjectMeta, annotationCordoned, "true")
	}
}

func uncordon(registered *corev1.Node) {
	if registered.Annotations[annotationCordoned] != "" {
		registered.Spec.Unschedulable = false
		delete(registered.Annotations, annotationCordoned)
	}
}

// Drain cordons a node and asks once for its pods to be evicted. It returns what keeps the drain from ending, if anything does.
func Drain(ctx context.Context, api model.API, n *model.Node, now time.Time) model.Obstacle {
	budget := n.Member.Budget
	if len(budget.Hooks) > 0 {
		return preDrainHooks(n)
	}
	if n.DrainSince.IsZero() {
		n.DrainSince = now
	}
	client, err := api()
	if err == nil {
		err = client.EditNode(ctx, n.Name, cordon)
	}
	if apierrors.IsNotFound(err) {
		// Its Node has been deleted, so there is nothing to drain.
		return model.Obstacle{}
	}
	var pods []workload.Obstacle
	if err == nil && !budget.NoDrain {
		pods, err = client.Drain(ctx, n.Name)
	}
	switch {
	case err != nil:
		return model.Obstacle{What: "its drain: " + err.Error()}
	case len(pods) == 0, budget.DrainTimeout > 0 && now.Sub(n.DrainSince) > budget.DrainTimeout:
		return model.Obstacle{}
	}
	what := workload.Describe(pods)
	message := fmt.Sprintf("the drain of machine %s waits for %s", n.Name, what)
	wait := remedy.DrainBlocked(n.Member.Namespace, n.Name, message, "leaves them on the node")
	wait.Since = model.Since(n.DrainSince)
	return model.Obstacle{What: what, Wait: wait}
}

func preDrainHooks(n *model.Node) model.Obstacle {
	const removeAll = `{"spec": {"lifecycleHooks": {"preDrain": null}}}`
	hooks := conditions.List(n.Member.Budget.Hooks, ", ")
	wait := remedy.LifecycleHook(n.Name, fmt.Sprintf("machine %s is not drained while it has the preDrain hook %s", n.Name, hooks))
	wait.Command = remedy.Kubectl(n.Member.Namespace, "patch", "machines.slipway.dev", n.Name, "--type", "merge", "-p", removeAll)
	return model.Obstacle{What: "the preDrain hook " + hooks, Wait: wait}
}

// Uncordon returns a drained node to service once it is Ready with a kubelet version. It reports whether the node is in service.
// If it is not, the node's result says what that waits for.
func Uncordon(ctx context.Context, api model.API, n *model.Node, version string) bool {
	var registered *corev1.Node
	client, err := api()
	if err == nil {
		registered, err = client.Node(ctx, n.Name)
	}
	switch {
	case n.DrainSince.IsZero() && (registered == nil || registered.Annotations[annotationCordoned] == ""):
		return true
	case err != nil:
	case !model.NodeReady(registered) || !strings.HasPrefix(registered.Status.NodeInfo.KubeletVersion, version):
		n.Wait("its Node to be Ready with " + version)
		return false
	default:
		err = client.EditNode(ctx, n.Name, uncordon)
	}
	if err != nil {
		n.Wait("its Node to be uncordoned: " + err.Error())
		return false
	}
	n.DrainSince = time.Time{}
	return true
}
