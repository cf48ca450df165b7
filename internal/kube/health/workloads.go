package health

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

func (r *run) controllers(ctx context.Context) Finding {
	if err := r.deployment(); err != nil {
		return unknown(err.Error())
	}
	finding := await(ctx, func() (Finding, error) {
		pod, podRefused, err := r.deployedPod(ctx)
		if pod != nil || podRefused {
			return passed(), nil
		}
		return failed("a new Deployment gets no pod"), err
	})
	if finding.Outcome == Failed && r.admissionIsSlow(ctx) {
		return unknown("the admission of a pod takes longer than a probe waits")
	}
	if finding.Outcome != Passed {
		return r.unlessFailingOver(ctx, "kube-controller-manager", finding)
	}
	if _, err := r.service(); err != nil {
		// The Deployment's pod already proves that the controllers work.
		return finding
	}
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + r.name}
	return await(ctx, func() (Finding, error) {
		list, err := r.Kube.DiscoveryV1().EndpointSlices(namespace).List(ctx, ofService)
		if err == nil && len(list.Items) > 0 {
			return passed(), nil
		}
		return failed("a new Service gets no EndpointSlice"), err
	})
}

// admissionIsSlow reports whether an unresponsive webhook, rather than the controller manager, may be delaying the pod.
func (r *run) admissionIsSlow(ctx context.Context) bool {
	const prompt = 5 * time.Second
	if errors.Is(ctx.Err(), context.Canceled) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), prompt)
	defer cancel()
	pod := &corev1.Pod{ObjectMeta: objectMeta(r.name), Spec: podSpec(r.PauseImage)}
	_, err := r.Kube.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err != nil && ctx.Err() != nil
}

// deployedPod returns the Deployment's pod if there is one, or else whether admission has refused it.
func (r *run) deployedPod(ctx context.Context) (pod *corev1.Pod, podRefused bool, err error) {
	pods, err := r.Kube.CoreV1().Pods(namespace).List(ctx, r.ownObjects())
	if err != nil {
		return nil, false, err
	}
	if len(pods.Items) > 0 {
		return &pods.Items[0], false, nil
	}
	deployment, err := r.Kube.AppsV1().Deployments(namespace).Get(ctx, r.name, metav1.GetOptions{})
	if err != nil {
		return nil, false, err
	}
	// Either condition shows that the deployment controller has tried to create the pod.
	podRefused = slices.ContainsFunc(deployment.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentReplicaFailure || c.Reason == "ReplicaSetCreateError"
	})
	return nil, podRefused, nil
}

func (r *run) scheduler(ctx context.Context) Finding {
	if err := r.deployment(); err != nil {
		return unknown(err.Error())
	}
	finding := await(ctx, func() (Finding, error) {
		pod, podRefused, err := r.deployedPod(ctx)
		switch {
		case podRefused:
			return unknown("the cluster refuses the probe's pod").final(), nil
		case pod == nil:
			return unknown("there is no pod to schedule"), err
		case pod.Spec.NodeName != "":
			return passed(), nil
		case constrained(pod.Spec):
			return unknown("admission has changed where the probe's pod may run").final(), nil
		}
		scheduled := podCondition(pod, corev1.PodScheduled)
		if scheduled.Reason != corev1.PodReasonUnschedulable {
			return failed(join("a new pod is not scheduled", scheduled.Message)), nil
		}
		room, err := r.hasRoom(ctx)
		if err == nil && !room {
			return unknown("no node has room for another pod").final(), nil
		}
		return failed(join("a new pod that fits a node is not scheduled", scheduled.Message)), err
	})
	return r.unlessFailingOver(ctx, "kube-scheduler", finding)
}

// constrained reports whether admission has changed the probe's pod in a way that could keep it from being scheduled.
func constrained(spec corev1.PodSpec) bool {
	placed := len(spec.NodeSelector) > 0 || spec.Affinity != nil || len(spec.TopologySpreadConstraints) > 0
	diverted := len(spec.SchedulingGates) > 0 || spec.SchedulerName != corev1.DefaultSchedulerName
	enlarged := len(spec.Containers)+len(spec.InitContainers) > 1 || len(spec.Containers[0].Resources.Requests) > 0
	toleratesAll := slices.Contains(spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists})
	return placed || diverted || enlarged || !toleratesAll
}

// hasRoom reports whether one of the first few nodes is below its pod limit, which is all that the probe's pod needs.
func (r *run) hasRoom(ctx context.Context) (bool, error) {
	const asked = 5
	nodes, err := r.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: asked})
	if err != nil {
		return false, err
	}
	for _, node := range nodes.Items {
		onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(), ResourceVersion: "0"}
		pods, err := r.Kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, onNode)
		if err != nil {
			return false, err
		}
		if int64(len(pods.Items)) < node.Status.Allocatable.Pods().Value() {
			return true, nil
		}
	}
	return false, nil
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func podReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && podCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// join adds a cause to a statement, if there is one.
func join(statement, cause string) string {
	if cause == "" {
		return statement
	}
	return statement + ": " + cause
}
