package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
)

// The limits of a search for a pod's fault.
const (
	maxPodsSearched = 200
	logLines        = 10
	logBytes        = 4 << 10
)

// PodFault says why a pod is not ready.
type PodFault struct {
	// Pod is namespace/name.
	Pod       string `json:"pod"`
	Container string `json:"container,omitempty"`
	Message   string `json:"message"`
	// Broken is true if the pod has reached a node and cannot run there. It is false of one that may only be starting.
	Broken bool `json:"broken,omitempty"`
	// Log is the end of the container's log, which may hold secrets.
	Log string `json:"log,omitempty"`
}

func (f PodFault) String() string { return "pod " + f.Pod + ": " + f.Message }

// findFault returns the fault of the newest of an object's pods that is broken, or else is not ready. It is nil if none can be found.
func (c *remote) findFault(ctx context.Context, owner *unstructured.Unstructured) *PodFault {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pods := c.podsOf(ctx, owner)
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	var found *diagnosis
	for i := range pods {
		if next := diagnose(&pods[i]); next != nil && (found == nil || next.Broken && !found.Broken) {
			found = next
		}
	}
	if found == nil {
		return nil
	}
	if found.log != nil {
		found.log.Container, found.log.TailLines, found.log.LimitBytes = found.Container, new(int64(logLines)), new(int64(logBytes))
		if log, err := c.kube.CoreV1().Pods(found.pod.Namespace).GetLogs(found.pod.Name, found.log).DoRaw(ctx); err == nil {
			found.Log = strings.ToValidUTF8(string(log), "")
		}
	}
	if found.Message == "" {
		found.Message = cmp.Or(c.lastWarning(ctx, found.pod), "it is starting")
	}
	return &found.PodFault
}

// podsOf returns the pods that a workload selects, or the object itself if it is a Pod.
func (c *remote) podsOf(ctx context.Context, owner *unstructured.Unstructured) []corev1.Pod {
	options := metav1.ListOptions{Limit: maxPodsSearched}
	switch kind := owner.GroupVersionKind(); {
	case kind.Group == "" && kind.Kind == "Pod":
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", owner.GetName()).String()
	case kind.Group == "apps", kind.Group == "batch":
		content, _, _ := unstructured.NestedMap(owner.Object, "spec", "selector")
		var selector metav1.LabelSelector
		if len(content) == 0 || runtime.DefaultUnstructuredConverter.FromUnstructured(content, &selector) != nil {
			return nil
		}
		options.LabelSelector = metav1.FormatLabelSelector(&selector)
	default:
		return nil
	}
	list, err := c.kube.CoreV1().Pods(owner.GetNamespace()).List(ctx, options)
	if err != nil {
		return nil
	}
	return list.Items
}

// diagnosis is what a pod's status tells. Its message is empty if only the pod's events can say more.
type diagnosis struct {
	PodFault
	pod *corev1.Pod
	// log is nil if the container has not run.
	log *corev1.PodLogOptions
}

// diagnose returns nil for a pod that is ready, has completed or is being deleted.
func diagnose(pod *corev1.Pod) *diagnosis {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	found := &diagnosis{pod: pod, PodFault: PodFault{Pod: pod.Namespace + "/" + pod.Name}}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue:
			return nil
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			found.Message = "it cannot be scheduled: " + condition.Message
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if !container.Ready && !found.Broken {
			found.inspect(container)
		}
	}
	return found
}

func (d *diagnosis) inspect(container corev1.ContainerStatus) {
	waiting, exited := container.State.Waiting, cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	starting := waiting == nil || slices.Contains([]string{"ContainerCreating", "PodInitializing", "CrashLoopBackOff"}, waiting.Reason)
	switch {
	case !starting:
		d.Message = fmt.Sprintf("container %s cannot start: %s", container.Name, strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": "))
		d.Container, d.Broken, d.log = container.Name, true, nil
	case exited != nil && exited.ExitCode != 0:
		d.Message = fmt.Sprintf("container %s has exited with code %d (%s)", container.Name, exited.ExitCode, exited.Reason)
		if container.RestartCount > 0 {
			d.Message += ", and is crash-looping"
		}
		d.Container, d.Broken, d.log = container.Name, true, &corev1.PodLogOptions{Previous: container.State.Terminated == nil}
	case container.State.Running != nil && d.Container == "":
		d.Message = fmt.Sprintf("container %s is running, and is not ready", container.Name)
		d.Container, d.log = container.Name, &corev1.PodLogOptions{}
	}
}

// lastWarning returns the message of a pod's latest Warning event, such as that a volume cannot be mounted.
func (c *remote) lastWarning(ctx context.Context, pod *corev1.Pod) string {
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
	events, err := c.kube.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String(), Limit: maxPodsSearched})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
