package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// These annotations of a Node list the labels and taints that Slipway keeps on it.
const (
	annotationLabels = "slipway.dev/labels"
	annotationTaints = "slipway.dev/taints"
)

var roleLabels = map[v1.Role]string{
	v1.RoleControlPlane: "node-role.kubernetes.io/control-plane",
	v1.RoleEtcd:         "node-role.kubernetes.io/etcd",
	v1.RoleWorker:       "node-role.kubernetes.io/worker",
}

// errNoAPI means that the cluster has never had an API server, and so has no Node.
var errNoAPI = errors.New("the cluster has no API server yet")

// nodeView is what the cluster says of a Machine's Node.
type nodeView struct {
	client workload.Client
	// seen is true if the cluster has answered. Then node is nil if there is none.
	seen bool
	node *corev1.Node
	err  error
}

func (v nodeView) ready() bool { return v.node != nil && workload.Ready(v.node) }

func (c *controller) workload(ctx context.Context, cluster *v1.Cluster) (workload.Client, error) {
	if cluster.Status.APIEndpoint == "" && (!policy.Marked(cluster, v1.AnnotationInitialized) || cluster.Status.Phase == v1.ClusterProvisioning) {
		return nil, errNoAPI
	}
	secret, err := c.Secrets.Get(ctx, cluster.Namespace, v1.KubeconfigSecretName(cluster.Name), v1.SecretTypeKubeconfig)
	if err == nil && secret.Annotations[v1.AnnotationClusterID] != cluster.Annotations[v1.AnnotationID] {
		err = fmt.Errorf("the Secret %s is not this cluster's", secret.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", workload.ErrUnreachable, err)
	}
	return c.Workloads.Get(driverargs.Ref(cluster), secret.Data[v1.KubeconfigKey])
}

func (p *pass) lookAtNode(ctx context.Context) (view nodeView) {
	if view.client, view.err = p.workload(ctx, p.cluster); view.err == nil {
		view.node, view.err = view.client.Node(ctx, p.machine.Name)
	}
	view.seen = view.err == nil
	return view
}

// summarize sets what follows from the instance and the Node.
func (p *pass) summarize(view nodeView) {
	p.reportMaintenance()
	reportReady := p.observeNode(view)
	if p.machine.Status.FailureReason == "" && !p.reportStopped(view) {
		reportReady()
	}
}

// reportMaintenance copies to the Machine what the Cluster's status says, so that lists of machines show it.
func (p *pass) reportMaintenance() {
	m := p.machine
	inMaintenance := machinegroup.MemberStatus(p.cluster, m.Name).Maintenance
	message := "it is in maintenance until `" + remedy.Command(m.Namespace, "node", "resume", m.Name) + "`"
	conditions.Raise(&m.Status.Conditions, m.Generation, v1.ConditionMaintenance, inMaintenance, "InMaintenance", message)
}

// observeNode sets what the status says of the Node, and returns what sets the Ready condition to match.
func (p *pass) observeNode(view nodeView) (report func()) {
	m := p.machine
	member, failed := p.memberMessage()
	p.reportVersions(view.node)
	reason := "NodeNotReady"
	if failed {
		reason = v1.ReasonError
	}
	switch {
	case m.Spec.ProviderID == "":
		report = func() {
			p.step(2, cmp.Or(p.memo.reason, "Instance"), cmp.Or(p.memo.message, "waiting for the instance"))
		}
	case !view.seen && !errors.Is(view.err, errNoAPI):
		// The cause is in the Cluster's status, and would change this one with every try.
		p.setUnknown(v1.ConditionNodeReady, machinegroup.ReasonUnseen, "cannot see the cluster")
		report = func() { p.setUnknown(v1.ConditionReady, machinegroup.ReasonUnseen, "cannot see the cluster") }
	case view.node == nil && m.Status.NodeRef != nil:
		p.set(v1.ConditionNodeReady, false, "NodeDeleted", "its Node has been deleted")
		report = func() {
			p.step(3, "NodeDeleted", "its Node has been deleted; waiting for its kubelet to register it again")
		}
	case view.node == nil:
		p.set(v1.ConditionNodeReady, false, "NotJoined", "")
		if !failed {
			reason, member = "NotJoined", "waiting for its Node to join"
		}
		report = func() { p.step(3, reason, member) }
	default:
		m.Status.NodeRef, m.Status.Version = &v1.NodeRef{Kind: "Node", Name: view.node.Name}, view.node.Status.NodeInfo.KubeletVersion
		if view.ready() {
			p.set(v1.ConditionNodeReady, true, "Ready", "")
			report = func() { p.set(v1.ConditionReady, true, "Ready", "") }
			break
		}
		if ready := workload.ReadyCondition(view.node); !failed {
			member = strings.TrimSuffix("waiting for its Node to be Ready: "+ready.Message, ": ")
		}
		if p.cluster.Spec.Network.Plugin == v1.NetworkNone && workload.LacksNetworkPlugin(view.node) && !failed {
			p.set(v1.ConditionNodeReady, false, v1.ReasonNoNetworkPlugin, "")
			report = func() { p.step(4, v1.ReasonNoNetworkPlugin, "waiting for a network plugin to be installed") }
			break
		}
		// The time without a plugin does not count towards a health check's.
		if conditions.Get(m.Status.Conditions, v1.ConditionNodeReady).Reason == v1.ReasonNoNetworkPlugin {
			meta.RemoveStatusCondition(&m.Status.Conditions, v1.ConditionNodeReady)
		}
		p.set(v1.ConditionNodeReady, false, "NodeNotReady", "")
		report = func() { p.step(4, reason, member) }
	}
	return report
}

// reportVersions prefers what a Node says of itself to what its engine was told.
func (p *pass) reportVersions(node *corev1.Node) {
	versions, reported := p.Versions(p.machine)
	if !reported {
		return
	}
	if node != nil {
		versions.Kubelet = cmp.Or(node.Status.NodeInfo.KubeletVersion, versions.Kubelet)
		// While containerd restarts, the kubelet reports it as Unknown.
		if number, _ := strings.CutPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://"); number != "" && unicode.IsDigit(rune(number[0])) {
			versions.Containerd = "v" + number
		}
	}
	p.machine.Status.Versions = versions
}

// keepNode keeps the Machine's labels and taints on its Node, and leaves those of other owners alone.
func (p *pass) keepNode(ctx context.Context, view nodeView) error {
	if view.node == nil {
		return nil
	}
	m, labels := p.machine, map[string]string{}
	for _, key := range append([]string{v1.LabelCluster, v1.LabelPool}, placementLabels...) {
		if value, ok := m.Labels[key]; ok {
			labels[key] = value
		}
	}
	for _, role := range m.Spec.Roles {
		labels[roleLabels[role]] = ""
	}
	maps.Copy(labels, m.Spec.Labels)
	err := view.client.EditNode(ctx, m.Name, func(node *corev1.Node) {
		node.Labels = machinegroup.Replace(node.Labels, strings.Split(node.Annotations[annotationLabels], ","), labels)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationLabels, strings.Join(slices.Sorted(maps.Keys(labels)), ","))
		keepTaints(node, m.Spec.Taints)
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("set the labels and taints of Node %s: %w", m.Name, err)
	}
	return nil
}

func keepTaints(node *corev1.Node, wanted []v1.Taint) {
	last, own := strings.Split(node.Annotations[annotationTaints], ","), []string(nil)
	for _, taint := range wanted {
		own = append(own, taint.Key+":"+string(taint.Effect))
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect }); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		name := t.Key + ":" + string(t.Effect)
		return slices.Contains(last, name) && !slices.Contains(own, name)
	})
	if delete(node.Annotations, annotationTaints); len(own) > 0 {
		node.Annotations[annotationTaints] = strings.Join(own, ",")
	}
}
