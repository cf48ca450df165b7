package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const timelineLength = 200

// Moment is one thing that has happened to a cluster.
type Moment struct {
	Time metav1.Time `json:"time"`
	// Object is kind/name.
	Object  string `json:"object"`
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
	Warning bool   `json:"warning,omitempty"`
	// Count says how often, if more than once.
	Count int32 `json:"count,omitempty"`
}

// Timeline lists a cluster's latest moments, newest first. Kubernetes keeps
// events for an hour or so, and so the resources' own dates are among them.
func (d Diagnostics) Timeline(ctx context.Context, cluster *v1.Cluster) ([]Moment, error) {
	parts, err := why.Read(ctx, d.access.caller, cluster)
	if err != nil {
		return nil, err
	}
	events, err := d.access.caller.Kube.CoreV1().Events(cluster.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: "involvedObject.apiVersion=" + v1.GroupVersion.String(),
	})
	if err != nil {
		return nil, err
	}
	own := map[string]bool{"cluster/" + cluster.Name: true}
	moments := []Moment{{Time: cluster.CreationTimestamp, Object: "cluster/" + cluster.Name, Reason: "Requested"}}
	for _, plane := range parts.ControlPlanes {
		own["controlplane/"+plane.Name] = true
	}
	for _, pool := range parts.Pools {
		own["machinedeployment/"+pool.Name] = true
	}
	for _, m := range parts.Machines {
		own["machine/"+m.Name], moments = true, append(moments, Moment{Time: m.CreationTimestamp, Object: "machine/" + m.Name, Reason: "Added"})
	}
	for _, o := range parts.Operations {
		moments = append(moments, Moment{
			Time: o.CreationTimestamp, Object: "operation/" + o.Name, Reason: string(o.Spec.Type),
			Message: strings.Trim(string(o.Status.Phase)+": "+o.Status.Message, ": "), Warning: o.Status.Phase == v1.OperationFailed,
		})
	}
	for _, e := range events.Items {
		object := strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
		if (own[object] || madeByOne(own, e.InvolvedObject.Name)) && !e.LastTimestamp.Before(&cluster.CreationTimestamp) {
			moments = append(moments, Moment{
				e.LastTimestamp, object, e.Reason, e.Message, e.Type == corev1.EventTypeWarning, map[bool]int32{true: e.Count}[e.Count > 1],
			})
		}
	}
	ready := conditions.Get(cluster.Status.Conditions, v1.ConditionReady)
	if m := (Moment{Time: ready.LastTransitionTime, Object: "cluster/" + cluster.Name, Reason: "Ready"}); ready.Status == metav1.ConditionTrue &&
		!slices.ContainsFunc(moments, func(other Moment) bool { return other.Object == m.Object && other.Reason == m.Reason }) {
		moments = append(moments, m)
	}
	slices.Reverse(moments)
	slices.SortStableFunc(moments, func(a, b Moment) int { return cmp.Compare(b.Time.Unix(), a.Time.Unix()) })
	return moments[:min(len(moments), timelineLength)], nil
}

// madeByOne finds the MachineSets, and the Machines that are gone, by the names that their groups give them.
func madeByOne(own map[string]bool, name string) bool {
	parent := func(name string) string { return name[:max(0, strings.LastIndex(name, "-"))] }
	return own["controlplane/"+parent(name)] || own["machinedeployment/"+parent(name)] || own["machinedeployment/"+parent(parent(name))]
}
