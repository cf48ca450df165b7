package waits

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

var (
	start   = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)
	cluster = &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "dev"}}
)

func TestAWaitKeepsItsStartAndNeedsAttentionOnceItHasLastedTooLong(t *testing.T) {
	down := func(message string) []Report {
		return FromEngine([]v1.Wait{{Reason: "NodeNotReady", Machine: "a", Message: message}})
	}
	first, recheck := Merge(down("one"), nil, start)
	if first[0].NeedsAttention || recheck != machinePatience {
		t.Errorf("a new wait is %+v, to be checked after %s", first[0], recheck)
	}
	later, recheck := Merge(down("another message"), first, start.Add(machinePatience))
	if !later[0].Since.Time.Equal(start) || !later[0].NeedsAttention || recheck != 0 {
		t.Errorf("a lasting wait is %+v, to be checked after %s", later[0], recheck)
	}
}

func TestALongChangeNeedsAttentionOnlyIfOneStepIsStuck(t *testing.T) {
	var last []v1.Wait
	now := start
	for i := range 10 {
		last, _ = Merge([]Report{Of(cluster, "Engine", fmt.Sprint("waiting for machine ", i))}, last, now)
		if now = now.Add(stepPatience / 2); last[0].NeedsAttention {
			t.Fatalf("step %d needs attention", i)
		}
	}
	last, _ = Merge([]Report{Of(cluster, "Engine", last[0].Message)}, last, now.Add(stepPatience/2))
	if !last[0].NeedsAttention || last[0].Remedy != remedyOverdue {
		t.Errorf("a stuck step is %+v", last[0])
	}
	last, _ = Merge([]Report{OfPause(cluster), Of(cluster, "Engine", last[0].Message)}, last, now.Add(stepPatience))
	if last[1].NeedsAttention {
		t.Errorf("a step behind a known cause is %+v", last[1])
	}
}

func TestAWarningAndAMaintenanceWindowNeverNeedAttentionForTheirAge(t *testing.T) {
	reports := append(Warnings([]v1.Wait{{Reason: "VersionHeld"}}), OfHold(cluster, &v1.Plan{Held: "Monday"}, true))
	first, _ := Merge(reports, nil, start)
	later, _ := Merge(reports, first, start.AddDate(0, 1, 0))
	if len(later) != 2 || later[0].NeedsAttention {
		t.Errorf("the waits are %+v", later)
	}
}

func TestWhatNeedsAttentionIsFirstAndIsNotCrowdedOut(t *testing.T) {
	var reports []Report
	for i := range 1000 {
		reports = append(reports, Report{Wait: v1.Wait{Reason: fmt.Sprint("Reason", i%5), Machine: fmt.Sprint(i)}})
	}
	merged, _ := Merge(append(reports, OfPause(cluster)), nil, start)
	if len(merged) != maxWaits || merged[0].Reason != "Paused" || merged[1].Machine != "0" {
		t.Errorf("the waits are %+v", merged)
	}
	alike := slices.DeleteFunc(reports, func(r Report) bool { return r.Reason != "Reason0" })
	if merged, _ = Merge(alike, nil, start); len(merged) != maxPerReason {
		t.Errorf("%d waits have one reason", len(merged))
	}
}

func TestAFailureTakesTheEnginesRemedyIfThereIsOne(t *testing.T) {
	failure := &store.Failure{Reason: "UpdateFailed", Message: "no", Since: start, NextRetry: start.Add(time.Minute)}
	if plain := OfFailure(cluster, failure); plain.Command != "slipway retry dev -n shop" || !plain.NeedsAttention || !plain.Since.Time.Equal(start) {
		t.Errorf("the report is %+v", plain)
	}
	failure.Explanation = &v1.Wait{Reason: "AddonKindUnknown", Remedy: "Correct the kind."}
	if known := OfFailure(cluster, failure); known.Reason != "AddonKindUnknown" || known.Remedy != "Correct the kind." || known.Command != "" {
		t.Errorf("the report is %+v", known)
	}
}

func TestCertificatesAreOverdueOnlyLongAfterTheirRenewalWasDue(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for left, want := range map[time.Duration]bool{year / 4: false, 20 * 24 * time.Hour: true, -time.Hour: true} {
		if _, overdue := OfCertificates(cluster, start.Add(left), year, start); overdue != want {
			t.Errorf("with %s left, overdue is %t", left, overdue)
		}
	}
}

func TestAWaitThatIsBrieflyUnreportedKeepsItsStart(t *testing.T) {
	reports := FromEngine([]v1.Wait{{Reason: "LastEtcdMember", Machine: "a"}})
	for absence, same := range map[time.Duration]bool{time.Second: true, 2 * gap: false} {
		var recent Recent
		first, _ := Merge(reports, nil, start)
		none, _ := Merge(nil, recent.Recall(first, start), start)
		now := start.Add(absence)
		again, _ := Merge(reports, recent.Recall(none, now), now)
		if again[0].Since.Time.Equal(start) != same {
			t.Errorf("after %s, the wait is since %s", absence, again[0].Since)
		}
	}
}
