package health

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

const (
	// parallelKubelets is how many kubelets are queried at once, and kubeletTimeout limits the wait for one that is down.
	parallelKubelets = 32
	kubeletTimeout   = 3 * time.Second
)

// inventory is what a cluster's endpoints are compared with.
type inventory struct {
	services []corev1.Service
	slices   []discoveryv1.EndpointSlice
	pods     []corev1.Pod
	// running maps each node whose kubelet answered to the pods that its container runtime runs.
	running map[string]sets.Set[types.UID]
}

func (r *run) endpoints(ctx context.Context) Finding {
	return await(ctx, func() (Finding, error) {
		found, err := r.takeInventory(ctx)
		if err != nil {
			return Finding{}, err
		}
		if wrong := found.firstWrong(r.APIServers, r.AwaitStartingPods); wrong != "" {
			return failed(wrong), nil
		}
		return passed(), nil
	})
}

// takeInventory queries the kubelets before listing pods. Any pod that is running by then has had its status updated,
// so its status is no longer the stale one from a snapshot.
func (r *run) takeInventory(ctx context.Context) (found inventory, err error) {
	if found.running, err = r.runningPods(ctx); err != nil {
		return found, err
	}
	services, servicesErr := r.Kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: "!" + Label})
	pods, podsErr := r.Kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: "!" + Label})
	endpointSlices, err := r.Kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err := cmp.Or(servicesErr, podsErr, err); err != nil {
		return found, err
	}
	found.services, found.pods, found.slices = services.Items, pods.Items, endpointSlices.Items
	return found, nil
}

// runningPods omits nodes that do not answer. The node lifecycle controller marks their pods, as after any node failure.
func (r *run) runningPods(ctx context.Context) (map[string]sets.Set[types.UID], error) {
	nodes, err := r.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	running := map[string]sets.Set[types.UID]{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelKubelets)
	for _, node := range nodes.Items {
		group.Go(func() error {
			if uids, err := r.askKubelet(ctx, node.Name); err == nil {
				mu.Lock()
				defer mu.Unlock()
				running[node.Name] = uids
			}
			return nil
		})
	}
	return running, group.Wait()
}

func (r *run) askKubelet(ctx context.Context, node string) (sets.Set[types.UID], error) {
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	text, err := r.Kube.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", node, "proxy", "runningpods/").MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := json.Unmarshal(text, &pods); err != nil {
		return nil, err
	}
	uids := sets.New[types.UID]()
	for _, pod := range pods.Items {
		uids.Insert(pod.UID)
	}
	return uids, nil
}

// firstWrong describes an endpoint that is wrong or missing, or returns "".
func (in inventory) firstWrong(apiServers []string, awaitStarting bool) string {
	podsIn := map[string][]*corev1.Pod{}
	for i, pod := range in.pods {
		podsIn[pod.Namespace] = append(podsIn[pod.Namespace], &in.pods[i])
	}
	ready := map[string][]discoveryv1.Endpoint{}
	for _, slice := range in.slices {
		key := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) && len(endpoint.Addresses) > 0 {
				ready[key] = append(ready[key], endpoint)
			}
		}
	}
	for _, endpoint := range ready["default/kubernetes"] {
		if len(apiServers) > 0 && !slices.Contains(apiServers, endpoint.Addresses[0]) {
			return fmt.Sprintf("the Service default/kubernetes has the endpoint %s, which is not an API server", endpoint.Addresses[0])
		}
	}
	for _, service := range in.services {
		if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName || service.Spec.PublishNotReadyAddresses {
			continue
		}
		key, selector := service.Namespace+"/"+service.Name, labels.SelectorFromValidatedSet(service.Spec.Selector)
		selected := slices.DeleteFunc(slices.Clone(podsIn[service.Namespace]), func(pod *corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })
		if wrong := in.compare(ready[key], selected, awaitStarting); wrong != "" {
			return "the Service " + key + " " + wrong
		}
	}
	return ""
}

// compare checks a Service's ready endpoints against the pods that it selects.
func (in inventory) compare(endpoints []discoveryv1.Endpoint, pods []*corev1.Pod, awaitStarting bool) string {
	byUID := map[types.UID]*corev1.Pod{}
	for _, pod := range pods {
		byUID[pod.UID] = pod
	}
	listed := sets.New[types.UID]()
	for _, endpoint := range endpoints {
		if endpoint.TargetRef == nil || endpoint.TargetRef.Kind != "Pod" {
			continue
		}
		pod := byUID[endpoint.TargetRef.UID]
		if pod == nil || !in.serves(pod, endpoint.Addresses[0]) {
			return fmt.Sprintf("has the endpoint %s, where its pod %s does not run", endpoint.Addresses[0], endpoint.TargetRef.Name)
		}
		listed.Insert(pod.UID)
	}
	for _, pod := range pods {
		switch {
		case podReady(pod) && !listed.Has(pod.UID):
			return "lacks an endpoint for its pod " + pod.Name
		case awaitStarting && in.starting(pod):
			return "waits for its pod " + pod.Name + " to start"
		}
	}
	return ""
}

func (in inventory) serves(pod *corev1.Pod, address string) bool {
	running, answered := in.running[pod.Spec.NodeName]
	return podReady(pod) && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: address}) && (!answered || running.Has(pod.UID))
}

// starting reports whether a pod is likely to become ready soon.
func (in inventory) starting(pod *corev1.Pod) bool {
	ended := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if ended || podReady(pod) || crashing(pod) {
		return false
	}
	if pod.Spec.NodeName == "" {
		return podCondition(pod, corev1.PodScheduled).Reason == ""
	}
	_, answered := in.running[pod.Spec.NodeName]
	return answered
}
