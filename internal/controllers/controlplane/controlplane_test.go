package controlplane

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestEtcdIsElsewhereOnlyOnASoundMachineOfAnotherOwner(t *testing.T) {
	for name, c := range map[string]struct {
		role           v1.Role
		failure        string
		own, elsewhere bool
	}{
		"another etcd machine": {role: v1.RoleEtcd, elsewhere: true},
		"one of its own":       {role: v1.RoleEtcd, own: true},
		"one that has failed":  {role: v1.RoleEtcd, failure: v1.ReasonInstanceMissing},
		"one without etcd":     {role: v1.RoleControlPlane},
	} {
		f := scopetest.New(t, "{}")
		plane := &v1.ControlPlane{ObjectMeta: scopetest.Meta("plane"), Spec: v1.ControlPlaneSpec{ClusterName: "a"}}
		plane, err := f.Scope.Runtime.ControlPlanes.Create(t.Context(), plane)
		f.Must(err)
		m := scopetest.Machine("m", c.role)
		m.Status.FailureReason = c.failure
		if c.own {
			m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(plane, v1.GroupVersion.WithKind(kind))}
		}
		f.AddMachine(m)
		if r := (&reconciler{Env: f.Scope.Env(), plane: plane}); r.etcdElsewhere() != c.elsewhere {
			t.Errorf("%s: want %t", name, c.elsewhere)
		}
	}
}
