package provisioner

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

// runNamedPhase runs one phase from the list of a reconcile.
func runNamedPhase(t *testing.T, name string, in input) (scope.Outcome, error) {
	t.Helper()
	i := slices.IndexFunc(phases, func(p phase) bool { return p.name == name })
	if i < 0 {
		t.Fatalf("there is no phase %q", name)
	}
	found, err := phases[i].run(t.Context(), in)
	return found.outcome, err
}

func TestAClusterIsMarkedOnceItHasHeldData(t *testing.T) {
	for name, c := range map[string]struct{ initialized, editedMeanwhile, stored, inScope bool }{
		"it is new":        {},
		"it has held data": {initialized: true, stored: true, inScope: true},
		// The reconcile must not take the generation of a spec that it has not seen.
		"its spec was edited meanwhile": {initialized: true, editedMeanwhile: true, stored: true},
	} {
		f := scopetest.New(t, "version: v1.33.4")
		s := f.Scope
		s.State.Initialized = c.initialized
		generation := s.Cluster.Generation
		if c.editedMeanwhile {
			f.Edit("version: v1.34.3")
		}
		_, err := runNamedPhase(t, "mark as initialized", input{scope: s})
		f.Must(err)
		stored, err := s.Runtime.Clusters.Fetch(t.Context(), "test", "a")
		f.Must(err)
		if (stored.Annotations[v1.AnnotationInitialized] == "true") != c.stored {
			t.Errorf("%s: the stored annotations are %v", name, stored.Annotations)
		}
		if (s.Cluster.Annotations[v1.AnnotationInitialized] == "true") != c.inScope || s.Cluster.Generation != generation {
			t.Errorf("%s: the reconcile has %+v", name, s.Cluster.ObjectMeta)
		}
	}
}

func TestEverySnapshotKeyThatTheUserLacksIsPublished(t *testing.T) {
	for name, c := range map[string]struct {
		key, keySecret, former, attempted string
		nameTaken                         bool
		published                         []string
		waits                             string
	}{
		"no key":                  {},
		"a generated key":         {key: "new", published: []string{"new"}},
		"the user's own key":      {key: "new", keySecret: "mine"},
		"a former key":            {key: "new", keySecret: "mine", former: "old", published: []string{"old"}},
		"a key that is attempted": {key: "new", keySecret: "mine", former: "next", attempted: "next"},
		"the name is taken":       {key: "new", former: "old", nameTaken: true, published: []string{"old"}, waits: scope.ReasonConflict},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, "{}")
			state := f.Scope.State
			state.Applied, state.Attempt = &store.Spec{}, &store.Spec{}
			state.Applied.Config.Snapshots.Key = c.key
			state.Applied.Config.Snapshots.KeySecret = c.keySecret
			state.Attempt.Config.Snapshots.Key = c.attempted
			state.SnapshotKeys = strings.Fields(c.former + " " + c.key)
			if c.nameTaken {
				f.AddSecret(v1.SnapshotKeySecretName("a"), "Opaque", "", map[string]string{"other": "data"})
			}
			// The second reconcile finds the Secrets of the first.
			for range 2 {
				out, err := runNamedPhase(t, "snapshot keys", input{scope: f.Scope})
				f.Must(err)
				var published []string
				for _, secret := range f.Secrets("test") {
					if secret.Type == v1.SecretTypeSnapshotKey {
						published = append(published, string(secret.Data[v1.SnapshotKey]))
					}
				}
				if !slices.Equal(published, c.published) || scopetest.Reasons(out) != c.waits {
					t.Errorf("published %q: %+v", published, out)
				}
			}
		})
	}
}

// replicatingEngine gives one answer to a request for snapshot copies.
type replicatingEngine struct {
	drivers.Engine
	err error
}

func (e replicatingEngine) ReplicateSnapshots(context.Context, drivers.Request) (drivers.Progress, error) {
	return drivers.Wait(time.Minute, "a copy"), e.err
}

func TestSnapshotsAreCopiedOnlyWhenDueAndNeverHoldUpReady(t *testing.T) {
	broken, due := errors.New("broken"), drivers.Observation{SnapshotCopiesDue: true}
	for name, c := range map[string]struct {
		poll    *engine.Poll
		requeue time.Duration
		err     error
	}{
		"nothing was observed":   {},
		"no copy is due":         {poll: &engine.Poll{Engine: replicatingEngine{}}},
		"the engine makes none":  {poll: &engine.Poll{Engine: &scopetest.Engine{}, Seen: due}},
		"a copy is in progress":  {poll: &engine.Poll{Engine: replicatingEngine{}, Seen: due}, requeue: time.Minute},
		"the engine has a fault": {poll: &engine.Poll{Engine: replicatingEngine{err: broken}, Seen: due}, requeue: time.Minute, err: broken},
	} {
		out, err := runNamedPhase(t, "snapshot copies", input{earlier: result{health: engine.Health{Poll: c.poll}}})
		if !errors.Is(err, c.err) || out.RequeueAfter != c.requeue || len(out.Waits) > 0 {
			t.Errorf("%s: %+v: %v", name, out, err)
		}
	}
}

func TestAClusterWaitsForTheRolloutsOfItsOwnGroups(t *testing.T) {
	ready := metav1.Condition{Type: v1.ConditionReady, Status: metav1.ConditionTrue}
	rolling := metav1.Condition{Type: v1.ConditionReady, Status: metav1.ConditionFalse, Message: "1 of 2"}
	paused := metav1.Condition{Type: v1.ConditionReady, Status: metav1.ConditionFalse, Reason: "Paused"}
	for name, c := range map[string]struct {
		condition      metav1.Condition
		stale, foreign bool
		want           []string
	}{
		"they are ready":         {condition: ready},
		"they are rolling":       {condition: rolling, want: []string{"control plane g (1 of 2)", "pool g (1 of 2)"}},
		"they are paused":        {condition: paused},
		"their status is stale":  {condition: ready, stale: true, want: []string{"control plane g", "pool g"}},
		"another cluster's roll": {condition: rolling, foreign: true},
	} {
		f := scopetest.New(t, "{}")
		runtime, owner := f.Scope.Runtime, "a"
		if c.foreign {
			owner = "b"
		}
		plane, pool := &v1.ControlPlane{ObjectMeta: scopetest.Meta("g")}, &v1.MachineDeployment{ObjectMeta: scopetest.Meta("g")}
		plane.Labels[v1.LabelCluster], pool.Labels[v1.LabelCluster] = owner, owner
		plane.Spec.ClusterName, pool.Spec.ClusterName = owner, owner
		plane, err := runtime.ControlPlanes.Create(t.Context(), plane)
		f.Must(err)
		pool, err = runtime.MachineDeployments.Create(t.Context(), pool)
		f.Must(err)
		plane, pool = plane.DeepCopy(), pool.DeepCopy()
		plane.Status.Conditions, pool.Status.Conditions = []metav1.Condition{c.condition}, []metav1.Condition{c.condition}
		if !c.stale {
			plane.Status.ObservedGeneration, pool.Status.ObservedGeneration = plane.Generation, pool.Generation
		}
		_, err = runtime.ControlPlanes.UpdateStatus(t.Context(), plane)
		f.Must(err)
		_, err = runtime.MachineDeployments.UpdateStatus(t.Context(), pool)
		f.Must(err)

		out, err := runNamedPhase(t, "rollouts", input{scope: f.Scope})
		f.Must(err)
		var got []string
		for _, wait := range out.Waits {
			got = append(got, wait.What)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: it waits for %q", name, got)
		}
	}
}
