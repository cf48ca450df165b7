package machinedeployment

import (
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestOnlyEmptySetsBeyondTheHistoryLimitAreDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		limit *int32
		// withMachine is the revision that still has a Machine.
		withMachine int
		left        []int
	}{
		"the default keeps them":     {left: []int{1, 2, 3, 4}},
		"the oldest go first":        {limit: new(int32(1)), left: []int{3, 4}},
		"the latest always stays":    {limit: new(int32(0)), left: []int{4}},
		"a set with a Machine stays": {limit: new(int32(0)), withMachine: 1, left: []int{1, 4}},
	} {
		f := scopetest.New(t, "{}")
		labels := map[string]string{"pool": "w"}
		pool := &v1.MachineDeployment{ObjectMeta: scopetest.Meta("w")}
		pool.Spec = v1.MachineDeploymentSpec{ClusterName: "a", Replicas: new(int32(0)), RevisionHistoryLimit: c.limit}
		pool.Spec.Selector.MatchLabels, pool.Spec.Template.Metadata.Labels = labels, labels
		pool, err := f.Scope.Runtime.MachineDeployments.Create(t.Context(), pool)
		f.Must(err)
		r := &reconciler{Env: f.Scope.Env(), pool: pool.DeepCopy()}
		for revision := 1; revision <= 4; revision++ {
			r.pool.Spec.Template.Spec.Driver = "driver-" + strconv.Itoa(revision)
			set := r.newSet(machinegroup.Hash(r.pool.Spec.Template))
			r.configure(set, 0, true, false)
			metav1.SetMetaDataAnnotation(&set.ObjectMeta, machinegroup.AnnotationRevision, strconv.Itoa(revision))
			set, err = r.MachineSets.Create(t.Context(), set)
			f.Must(err)
			if revision == c.withMachine {
				m := scopetest.Machine("m", v1.RoleWorker)
				m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, v1.GroupVersion.WithKind("MachineSet"))}
				f.AddMachine(m)
			}
		}
		f.Must(r.syncSets(t.Context(), f.Scope.Cluster))

		var left []int
		for _, set := range r.MachineSets.InCluster(pool.Namespace, "a") {
			if set.DeletionTimestamp == nil {
				left = append(left, Revision(set))
			}
		}
		if slices.Sort(left); !slices.Equal(left, c.left) {
			t.Errorf("%s: the revisions %v are left", name, left)
		}
	}
}
