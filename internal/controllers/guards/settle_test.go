package guards

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

func TestNoEditLiftsAGuardAndUsesThatInOneStep(t *testing.T) {
	for name, c := range map[string]struct {
		approval v1.Approval
		version  string
		progress Progress
		lifted   bool
	}{
		"the guard alone":               {lifted: true},
		"with another edit":             {version: "v1.34.3"},
		"once that edit is applied":     {version: "v1.34.3", progress: Progress{Applied: true}, lifted: true},
		"manual approval, not approved": {approval: v1.ApprovalManual, progress: Progress{Applied: true}},
		"manual approval, approved":     {approval: v1.ApprovalManual, progress: Progress{Approved: true}, lifted: true},
	} {
		cluster := &v1.Cluster{Spec: v1.ClusterSpec{DeletionProtection: true, Approval: c.approval}}
		state := &store.State{Applied: &store.Spec{}}
		state.Guards = new(Compare(state, cluster).Settle(Progress{}))
		cluster.Spec.DeletionProtection, cluster.Spec.Version = false, c.version
		change := Compare(state, cluster)
		if got := change.Settle(c.progress); got.DeletionProtection == c.lifted || len(change.Lost()) != 1 {
			t.Errorf("%s: %+v, and it loses %v", name, got, change.Lost())
		}
	}
}

func TestAWindowMayReachIntoTheNextDay(t *testing.T) {
	monday := time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)
	windows := &v1.Maintenance{Windows: []v1.Window{{Days: []string{"Mon"}, Start: "23:00", Duration: metav1.Duration{Duration: 2 * time.Hour}}}}
	for hour, want := range map[time.Duration]time.Time{22: monday.Add(23 * time.Hour), 23: {}, 24: {}, 25: monday.Add((7*24 + 23) * time.Hour)} {
		if got := WindowOpens(windows, monday.Add(hour*time.Hour)); !got.Equal(want) {
			t.Errorf("at hour %d the next window opens at %v", int(hour), got)
		}
	}
}
