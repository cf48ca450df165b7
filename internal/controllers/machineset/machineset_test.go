package machineset

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestScalingDownDeletesOnlyTheSetsOwnSurplusAndNoData(t *testing.T) {
	for name, c := range map[string]struct {
		replicas int32
		// Each Machine is named for what is special about it.
		machines, deleted string
	}{
		"no surplus":                   {replicas: 2, machines: "marked plain"},
		"a marked one goes first":      {replicas: 1, machines: "early marked", deleted: "marked"},
		"one without data goes first":  {replicas: 1, machines: "data plain", deleted: "plain"},
		"one with data stays":          {machines: "data plain", deleted: "plain"},
		"unless its data is discarded": {machines: "discarded", deleted: "discarded"},
		"another owner's is ignored":   {machines: "foreign plain", deleted: "plain"},
		"a relabeled one is released":  {machines: "relabeled"},
	} {
		f := scopetest.New(t, "{}")
		set := &v1.MachineSet{ObjectMeta: scopetest.Meta("set"), Spec: v1.MachineSetSpec{ClusterName: "a", Replicas: &c.replicas}}
		set.Spec.Selector.MatchLabels = map[string]string{"set": "ours"}
		set, err := f.Scope.Runtime.MachineSets.Create(t.Context(), set)
		f.Must(err)
		for name := range strings.FieldsSeq(c.machines) {
			m := scopetest.Machine(name, v1.RoleWorker)
			m.Labels["set"] = "ours"
			owner := set
			switch name {
			case "marked":
				m.Annotations[v1.AnnotationDeleteMachine] = "true"
			case "discarded":
				m.Annotations[v1.AnnotationDiscardData] = "true"
				fallthrough
			case "data":
				m.Status.LocalData.Claims = []string{"default/data"}
			case "foreign":
				owner, err = f.Scope.Runtime.MachineSets.Create(t.Context(), &v1.MachineSet{ObjectMeta: scopetest.Meta("other"), Spec: set.Spec})
				f.Must(err)
			case "relabeled":
				m.Labels["set"] = "none"
			}
			m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, v1.GroupVersion.WithKind("MachineSet"))}
			f.AddMachine(m)
		}
		_, err = controller{f.Scope.Env()}.scale(t.Context(), f.Scope.Cluster, set)
		f.Must(err)

		var deleted []string
		for _, m := range f.Scope.Machines() {
			if m.DeletionTimestamp != nil {
				deleted = append(deleted, m.Name)
			}
		}
		if !slices.Equal(deleted, strings.Fields(c.deleted)) {
			t.Errorf("%s: it deleted %v", name, deleted)
		}
	}
}
