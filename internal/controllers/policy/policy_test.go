package policy

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestADeletedClusterIsDestroyedOnlyIfNothingSaysOtherwise(t *testing.T) {
	orphan := metav1.ObjectMeta{Finalizers: []string{metav1.FinalizerOrphanDependents}}
	recorded := metav1.ObjectMeta{Annotations: map[string]string{v1.AnnotationOrphan: "true"}}
	applied := func(guards v1.Guards) v1.ClusterStatus { return v1.ClusterStatus{AppliedGuards: &guards} }
	for name, c := range map[string]struct {
		cluster v1.Cluster
		want    Disposition
	}{
		"no guard":                      {v1.Cluster{}, Destroyed},
		"protected":                     {v1.Cluster{ObjectMeta: orphan, Spec: v1.ClusterSpec{DeletionProtection: true}}, Held},
		"protected by the applied spec": {v1.Cluster{Status: applied(v1.Guards{DeletionProtection: true})}, Held},
		"the policy Orphan":             {v1.Cluster{Spec: v1.ClusterSpec{DeletionPolicy: v1.DeletionPolicyOrphan}}, Orphaned},
		"the applied policy Orphan":     {v1.Cluster{Status: applied(v1.Guards{DeletionPolicy: v1.DeletionPolicyOrphan})}, Orphaned},
		"--cascade=orphan":              {v1.Cluster{ObjectMeta: orphan}, Orphaned},
		"once that is recorded":         {v1.Cluster{ObjectMeta: recorded}, Orphaned},
	} {
		if got := OfTerminating(&c.cluster); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}
