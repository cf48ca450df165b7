package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubectl/pkg/drain"

	"slipway.dev/slipway/internal/kube/conditions"
)

func (c *remote) Drain(ctx context.Context, name string) ([]Obstacle, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	node, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	helper := &drain.Helper{Ctx: ctx, Client: c.kube, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, Out: io.Discard, ErrOut: io.Discard}
	if err := drain.RunCordonOrUncordon(helper, node, true); err != nil {
		return nil, err
	}
	pods, failures := helper.GetPodsForDeletion(name)
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	// The kubelet of an unreachable node never confirms that a pod has terminated.
	unreachable := ReadyCondition(node).Status == corev1.ConditionUnknown
	var obstacles []Obstacle
	for _, pod := range pods.Pods() {
		obstacle := Obstacle{Pod: pod.Namespace + "/" + pod.Name, Reason: "it is stopping"}
		var err error
		if pod.DeletionTimestamp == nil {
			err = c.evict(ctx, &pod)
		}
		switch {
		case apierrors.IsNotFound(err), err == nil && unreachable:
			continue
		case err != nil:
			obstacle.Budget, obstacle.Reason = c.budgetsOf(ctx, &pod), err.Error()
		}
		obstacles = append(obstacles, obstacle)
	}
	return obstacles, nil
}

// Describe says what a drain is waiting for. Pods that a PodDisruptionBudget blocks come first.
func Describe(obstacles []Obstacle) string {
	var held, others []string
	for _, o := range obstacles {
		if o.Budget != "" {
			held = append(held, fmt.Sprintf("%s, which PodDisruptionBudget %s keeps", o.Pod, o.Budget))
		} else {
			others = append(others, fmt.Sprintf("%s (%s)", o.Pod, o.Reason))
		}
	}
	return "pods to leave: " + conditions.List(append(held, others...), "; ")
}

// evict tries to evict a pod once. The typed client would wait out the Retry-After of a rejected eviction.
func (c *remote) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	return c.kube.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
}

func (c *remote) budgetsOf(ctx context.Context, pod *corev1.Pod) string {
	budgets, err := c.kube.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return ""
	}
	var names []string
	for _, budget := range budgets.Items {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			names = append(names, budget.Name)
		}
	}
	return strings.Join(names, ", ")
}
