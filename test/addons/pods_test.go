package addons

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// The images that do not simply work.
const (
	imageFails   = "fails"
	imageMissing = "missing"
	// imageSlow is a Job that has no pod while imageMissing cannot be pulled.
	imageSlow = "slow"
)

// pods stands in for the workload controllers and the kubelets in one namespace. It writes the status that an image would lead to.
type pods struct {
	kube      kubernetes.Interface
	namespace string

	mu sync.Mutex
	// runs has "name:image" for each Job that has run, in order.
	runs []string
	// pullable makes imageMissing work.
	pullable bool
}

func runPods(t *testing.T, kube kubernetes.Interface, namespace string) *pods {
	p := &pods{kube: kube, namespace: namespace}
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			// A write that fails is tried again in the next round.
			p.runJobs(ctx)
			p.runDeployments(ctx)
		}
	}()
	return p
}

// takeRuns returns the Jobs that have run since the last call.
func (p *pods) takeRuns() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	runs := strings.Join(p.runs, " ")
	p.runs = nil
	return runs
}

func (p *pods) setPullable(pullable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pullable = pullable
}

func (p *pods) cannotPull(image string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return image == imageMissing && !p.pullable
}

func (p *pods) runJobs(ctx context.Context) {
	jobs := p.kube.BatchV1().Jobs(p.namespace)
	list, err := jobs.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, job := range slices.DeleteFunc(list.Items, func(job batchv1.Job) bool { return len(job.Status.Conditions) > 0 }) {
		image, now := job.Spec.Template.Spec.Containers[0].Image, metav1.Now()
		if image == imageSlow && p.cannotPull(imageMissing) {
			continue
		}
		if p.cannotPull(image) {
			p.putPod(ctx, job.Name, job.Spec.Template, pullFailure)
			continue
		}
		job.Status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1}
		conditions := []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
		if image == imageFails {
			p.putPod(ctx, job.Name, job.Spec.Template, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3, Reason: "Error"}})
			job.Status = batchv1.JobStatus{StartTime: &now, Failed: 1}
			conditions = []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
		}
		for _, kind := range conditions {
			job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue})
		}
		// Whoever sees the status must also see the run.
		p.mu.Lock()
		if _, err := jobs.UpdateStatus(ctx, &job, metav1.UpdateOptions{}); err == nil {
			p.runs = append(p.runs, job.Name+":"+image)
		}
		p.mu.Unlock()
	}
}

var pullFailure = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "the image is not found"}}

func (p *pods) runDeployments(ctx context.Context) {
	deployments := p.kube.AppsV1().Deployments(p.namespace)
	list, err := deployments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, d := range list.Items {
		replicas, available := *d.Spec.Replicas, corev1.ConditionTrue
		status := appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: replicas, UpdatedReplicas: replicas}
		if p.cannotPull(d.Spec.Template.Spec.Containers[0].Image) {
			available = corev1.ConditionFalse
		} else {
			status.ReadyReplicas, status.AvailableReplicas = replicas, replicas
		}
		if d.Status.ObservedGeneration == d.Generation && d.Status.ReadyReplicas == status.ReadyReplicas {
			continue
		}
		if available == corev1.ConditionFalse {
			p.putPod(ctx, d.Name, d.Spec.Template, pullFailure)
		} else {
			_ = p.kube.CoreV1().Pods(p.namespace).Delete(ctx, d.Name+"-0", metav1.DeleteOptions{})
		}
		status.Conditions = []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: available},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
		}
		d.Status = status
		_, _ = deployments.UpdateStatus(ctx, &d, metav1.UpdateOptions{})
	}
}

// putPod gives a workload one pod, whose container is in a state.
func (p *pods) putPod(ctx context.Context, owner string, template corev1.PodTemplateSpec, state corev1.ContainerState) {
	api := p.kube.CoreV1().Pods(p.namespace)
	pod, err := api.Get(ctx, owner+"-0", metav1.GetOptions{})
	if err == nil && !maps.Equal(pod.Labels, template.Labels) {
		err = errors.Join(errors.New("it is an earlier Job's"), api.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	}
	if err != nil {
		pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: owner + "-0", Labels: template.Labels}, Spec: template.Spec}
		pod, err = api.Create(ctx, pod, metav1.CreateOptions{})
	}
	if err == nil && len(pod.Status.ContainerStatuses) == 0 {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: state}}
		_, _ = api.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	}
}
