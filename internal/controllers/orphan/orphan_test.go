package orphan

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestTheOrphanFinalizerIsRemovedOnlyOnceAnAnnotationHasRecordedIt(t *testing.T) {
	for name, c := range map[string]struct {
		annotation string
		// deleted is how long ago the Machine was deleted.
		deleted           time.Duration
		removed, requeued bool
	}{
		"it is not recorded yet":          {deleted: time.Hour},
		"the annotation says false":       {annotation: "false", deleted: time.Hour},
		"the garbage collector has time":  {annotation: "true", deleted: -time.Hour, requeued: true},
		"the garbage collector is behind": {annotation: "true", deleted: time.Hour, removed: true},
	} {
		f, m := scopetest.New(t, "{}"), scopetest.Machine("m", v1.RoleWorker)
		m.Finalizers = append(m.Finalizers, metav1.FinalizerOrphanDependents)
		if c.annotation != "" {
			m.Annotations[v1.AnnotationOrphan] = c.annotation
		}
		m = f.AddMachine(m).DeepCopy()
		m.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-c.deleted)))
		result, err := record(t.Context(), f.Scope.Runtime.Machines, m)
		f.Must(err)

		stored, _ := f.Scope.Runtime.Machines.Get(m.Namespace, m.Name)
		removed := !slices.Contains(stored.Finalizers, metav1.FinalizerOrphanDependents)
		recorded := policy.Marked(stored, v1.AnnotationOrphan)
		if removed != c.removed || !recorded || (result.After > 0) != c.requeued || !slices.Contains(stored.Finalizers, v1.Finalizer) {
			t.Errorf("%s: %+v, with the finalizers %v and the annotations %v", name, result, stored.Finalizers, stored.Annotations)
		}
	}
}
