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
