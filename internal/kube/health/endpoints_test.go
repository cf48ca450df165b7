package health

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

func consistentInventory() inventory {
	app := map[string]string{"app": "web"}
	slice := func(service string, endpoint discoveryv1.Endpoint) discoveryv1.EndpointSlice {
		meta := metav1.ObjectMeta{Namespace: "default", Labels: map[string]string{discoveryv1.LabelServiceName: service}}
		return discoveryv1.EndpointSlice{ObjectMeta: meta, Endpoints: []discoveryv1.Endpoint{endpoint}}
	}
	return inventory{
		services: []corev1.Service{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: corev1.ServiceSpec{Selector: app}}},
		slices: []discoveryv1.EndpointSlice{
			slice("web", discoveryv1.Endpoint{Addresses: []string{"10.0.0.2"}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: "p", UID: "p"}}),
			slice("kubernetes", discoveryv1.Endpoint{Addresses: []string{"192.0.2.1"}}),
		},
		pods: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p", UID: "p", Labels: app},
			Spec:       corev1.PodSpec{NodeName: "n"},
			Status: corev1.PodStatus{
				PodIPs:     []corev1.PodIP{{IP: "10.0.0.2"}},
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			},
		}},
		running: map[string]sets.Set[types.UID]{"n": sets.New[types.UID]("p")},
	}
}

func TestEndpointsFromASnapshotAreFoundWrong(t *testing.T) {
	starting := func(in *inventory) { in.slices, in.pods[0].Status = nil, corev1.PodStatus{} }
	for name, c := range map[string]struct {
		edit    func(*inventory)
		patient bool
		want    string
	}{
		"all is right":                {edit: func(*inventory) {}},
		"the node does not answer":    {edit: func(in *inventory) { in.running = nil }},
		"the pod no longer runs":      {edit: func(in *inventory) { in.running["n"].Clear() }, want: "its pod p does not run"},
		"the pod has another address": {edit: func(in *inventory) { in.pods[0].Status.PodIPs[0].IP = "10.0.0.9" }, want: "has the endpoint 10.0.0.2"},
		"the pod is deleted":          {edit: func(in *inventory) { in.pods = nil }, want: "its pod p does not run"},
		"the endpoint is missing":     {edit: func(in *inventory) { in.slices = nil }, want: "lacks an endpoint"},
		"an API server is gone":       {edit: func(in *inventory) { in.slices[1].Endpoints[0].Addresses[0] = "192.0.2.7" }, want: "not an API server"},
		"the pod is starting":         {edit: starting, patient: true, want: "waits for its pod p"},
		"the pod never gets ready":    {edit: starting},
	} {
		in := consistentInventory()
		c.edit(&in)
		if got := in.firstWrong([]string{"192.0.2.1"}, c.patient); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
