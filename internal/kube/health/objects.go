package health

import (
	"context"
	"fmt"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Label is on every object that a probe creates.
	Label = "slipway.dev/probe"
	// objectName is the name of the ServiceAccount and of the admission policy, and the prefix of all other objects' names.
	objectName = "slipway-probe"
	namespace  = metav1.NamespaceSystem
	// podLifetime, in seconds, terminates the pod of an interrupted probe.
	podLifetime = 120
)

var (
	everyProbe = metav1.ListOptions{LabelSelector: Label}
	atOnce     = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)}
)

func objectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: map[string]string{Label: name}}
}

func (r *run) ownObjects() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: Label + "=" + r.name}
}

// podSpec runs on any node, asks for no resources, and meets the restricted Pod Security level.
func podSpec(image string, command ...string) corev1.PodSpec {
	return corev1.PodSpec{
		ServiceAccountName:            objectName,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(0)),
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			RunAsUser:      new(int64(65534)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name:            "probe",
			Image:           image,
			ImagePullPolicy: corev1.PullNever,
			Command:         command,
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}
}

// ensureAccount creates the only object that outlives a probe, because a token is valid only while its account exists.
func (p Prober) ensureAccount(ctx context.Context) error {
	accounts := p.Kube.CoreV1().ServiceAccounts(namespace)
	return retry(ctx, func() error {
		_, err := accounts.Get(ctx, objectName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			account := &corev1.ServiceAccount{ObjectMeta: objectMeta(objectName), AutomountServiceAccountToken: new(false)}
			_, err = accounts.Create(ctx, account, metav1.CreateOptions{})
		}
		return err
	})
}

// createService returns the Service's address. Its label keeps kube-proxy from programming it on every node.
func (r *run) createService(ctx context.Context) (address string, err error) {
	service := &corev1.Service{
		ObjectMeta: objectMeta(r.name),
		Spec:       corev1.ServiceSpec{Selector: map[string]string{Label: r.name}, Ports: []corev1.ServicePort{{Port: 9}}},
	}
	service.Labels["service.kubernetes.io/service-proxy-name"] = objectName
	services := r.Kube.CoreV1().Services(namespace)
	err = retry(ctx, func() error {
		created, err := services.Create(ctx, service, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			created, err = services.Get(ctx, r.name, metav1.GetOptions{})
		}
		if err == nil {
			address = created.Spec.ClusterIP
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("create the probe's Service: %w", err)
	}
	return address, nil
}

func (r *run) createDeployment(ctx context.Context) error {
	spec := podSpec(r.PauseImage)
	// The volume delays the kubelet until the pod is deleted, so usually no container is ever started.
	spec.Volumes = []corev1.Volume{{Name: "delay", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{}}}}
	spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "delay", MountPath: "/delay", ReadOnly: true}}
	labels := map[string]string{Label: r.name}
	deployment := &appsv1.Deployment{
		ObjectMeta: objectMeta(r.name),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
	err := r.ensureAccount(ctx)
	if err == nil {
		err = retry(ctx, func() error {
			_, err := r.Kube.AppsV1().Deployments(namespace).Create(ctx, deployment, metav1.CreateOptions{})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("create the probe's Deployment: %w", err)
	}
	return nil
}

func (r *run) createPod(ctx context.Context, pod *corev1.Pod) error {
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.ActiveDeadlineSeconds = new(int64(podLifetime))
	return retry(ctx, func() error {
		_, err := r.Kube.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

func (r *run) deleteDeployment(ctx context.Context) {
	logFailure(r.Kube.AppsV1().Deployments(namespace).Delete(ctx, r.name, atOnce))
}

// sweep deletes the objects of all probes, and the ReplicaSets, pods and EndpointSlices that match dependents.
// It does not rely on the garbage collector, which may be down. The next probe retries whatever could not be deleted.
func (p Prober) sweep(ctx context.Context, dependents metav1.ListOptions) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	logFailure(p.Kube.AppsV1().Deployments(namespace).DeleteCollection(ctx, atOnce, everyProbe))
	logFailure(p.Kube.AppsV1().ReplicaSets(namespace).DeleteCollection(ctx, atOnce, dependents))
	logFailure(p.Kube.CoreV1().Pods(namespace).DeleteCollection(ctx, atOnce, dependents))
	logFailure(p.Kube.CoreV1().ConfigMaps(namespace).DeleteCollection(ctx, atOnce, everyProbe))
	logFailure(p.Kube.CoreV1().RESTClient().Delete().Namespace(namespace).Resource("services").Param("labelSelector", Label).Do(ctx).Error())
	logFailure(p.Kube.DiscoveryV1().EndpointSlices(namespace).DeleteCollection(ctx, atOnce, dependents))
}

func logFailure(err error) {
	if err != nil && !apierrors.IsNotFound(err) {
		logrus.WithError(err).Debug("Could not delete the objects of a health probe")
	}
}
