package service

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestARestoreIsRequestedOnceAndNeverWhilePaused(t *testing.T) {
	const (
		same    = "spec: {clusterName: a, type: Restore, snapshot: monday}"
		created = "POST operations"
	)
	for _, test := range []struct {
		name, cluster, earlier string
		err                    error
		writes                 string
	}{
		{"the same one is under way", "", same, nil, ""},
		{"the same one has finished", "", same + ", status: {phase: Succeeded}", nil, created},
		{"the same one keeps failing", "", same + ", status: {message: '" + v1.RetryingAfter + " an error'}", nil, created},
		{"another snapshot", "", "spec: {clusterName: a, type: Restore, snapshot: sunday}", nil, created},
		{"another cluster", "", "spec: {clusterName: b, type: Restore, snapshot: monday}", nil, created},
		{"a paused cluster", "spec: {paused: true}", "", ErrState, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			c.Create("Cluster", "a", test.cluster)
			c.Create("Operation", "earlier", test.earlier)
			_, err := s.Operations().Request(t.Context(), namespace, v1.OperationSpec{ClusterName: "a", Type: v1.OperationRestore, Snapshot: "monday"})
			wantError(t, err, test.err, "")
			c.WantWrites(test.writes)
		})
	}
}

func TestAnotherClustersSnapshotIsNotFound(t *testing.T) {
	c, s := setUp(t)
	c.Create("EtcdSnapshot", "monday", "spec: {clusterName: b}")
	_, err := s.Snapshots().Get(t.Context(), AsCluster(c.Create("Cluster", "a", "")), "monday")
	wantError(t, err, ErrNotFound, "belongs to cluster b")
}

func TestApproveTakesOnlyThePlanThatIsHeld(t *testing.T) {
	const held = "spec: {approval: Manual}, status: {plan: {hash: abc}}"
	for _, test := range []struct {
		name, cluster, hash string
		err                 error
		approved            string
	}{
		{"its hash", held, "abc", nil, "abc"},
		{"no hash", held, "", nil, "abc"},
		{"an older plan's hash", held, "old", ErrConflict, ""},
		{"no plan", "spec: {approval: Manual}", "", ErrState, ""},
		{"a plan that needs no approval", "status: {plan: {hash: abc}}", "abc", ErrState, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			_, err := s.Clusters().Approve(t.Context(), AsCluster(c.Create("Cluster", "a", test.cluster)), test.hash)
			wantError(t, err, test.err, "")
			if got := c.Get("Cluster", "a").GetAnnotations()[v1.AnnotationApprovedPlan]; got != test.approved {
				t.Errorf("the approved plan is %q, want %q", got, test.approved)
			}
		})
	}
}
