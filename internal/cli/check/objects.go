package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/release"
)

const (
	port     = 8080
	greeting = "hello from "
	account  = "check"
)

func podName(i int) string { return fmt.Sprint("check-", i) }

func (c *check) create(ctx context.Context) error {
	core := c.kube.CoreV1()
	namespace, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "slipway-check-"}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	c.namespace = namespace.Name
	serviceAccount := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}
	if _, err := core.ServiceAccounts(c.namespace).Create(ctx, serviceAccount, metav1.CreateOptions{}); err != nil {
		return err
	}
	for i, node := range c.nodes {
		meta := metav1.ObjectMeta{Name: podName(i), Labels: map[string]string{"check": podName(i)}}
		_, serviceErr := core.Services(c.namespace).Create(ctx, &corev1.Service{
			ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: meta.Labels, Ports: []corev1.ServicePort{{Port: port}}},
		}, metav1.CreateOptions{})
		_, podErr := core.Pods(c.namespace).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: c.podSpec(node)}, metav1.CreateOptions{})
		if err := errors.Join(serviceErr, podErr); err != nil {
			return err
		}
	}
	return nil
}

// imageOn returns the check image on a node. Its tag is the cluster's version, which may differ from that of a pinned kubelet.
func imageOn(node corev1.Node) string {
	for _, image := range node.Status.Images {
		for _, name := range image.Names {
			if strings.HasPrefix(name, release.ImageName("", release.ImageCheck, "")) {
				return name
			}
		}
	}
	// A Node lists only its fifty largest images.
	version, _, _ := strings.Cut(strings.ReplaceAll(node.Status.NodeInfo.KubeletVersion, "+", "-"), "-")
	return release.ImageName("", release.ImageCheck, version)
}

// podSpec goes through the scheduler, and meets the restricted Pod Security level.
func (c *check) podSpec(node corev1.Node) corev1.PodSpec {
	return corev1.PodSpec{
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
				{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}},
			}}},
		}}},
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		ServiceAccountName: account, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
		// The pod ends by itself even if this process is killed.
		ActiveDeadlineSeconds: new(int64(3600)),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(65534)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: "check", Image: cmp.Or(c.Image, imageOn(node)), ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         []string{"sh", "-c", fmt.Sprintf("hostname >/tmp/index.html && echo %s`hostname` && exec httpd -f -p %d -h /tmp", greeting, port)},
			SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
		}},
	}
}

func (c *check) running(ctx context.Context, i int) error {
	pod, err := c.kube.CoreV1().Pods(c.namespace).Get(ctx, podName(i), metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch waiting := container.State.Waiting; {
		case container.Ready:
			return nil
		case waiting != nil && waiting.Reason == "ImagePullBackOff":
			return finalError{fmt.Errorf("the image %s cannot be pulled; name one that has busybox with --image: %s", container.Image, waiting.Message)}
		case waiting != nil:
			return fmt.Errorf("the pod is waiting: %s %s", waiting.Reason, waiting.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Status != corev1.ConditionTrue {
			return fmt.Errorf("the pod is not %s: %s", condition.Type, condition.Message)
		}
	}
	return fmt.Errorf("the pod is %s", pod.Status.Phase)
}

// cleanUp also runs after Ctrl-C.
func (c *check) cleanUp(ctx context.Context) error {
	if c.namespace == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	if err := c.kube.CoreV1().Namespaces().Delete(ctx, c.namespace, metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("delete the namespace %s: %w", c.namespace, err)
	}
	return nil
}
