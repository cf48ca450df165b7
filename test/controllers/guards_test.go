package controllers

import (
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

const oneMachine = "controlPlane: {machine: {driver: simulated}}"

func (e *env) tryDelete(options metav1.DeleteOptions) error {
	return e.Resource("Cluster").Delete(e.T.Context(), "a", options)
}

func (e *env) wantProtected() {
	e.T.Helper()
	if err := e.tryDelete(metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}); err == nil || !strings.Contains(err.Error(), "deletionProtection") {
		e.T.Fatalf("deleting the Cluster gave %v", err)
	}
}

func (e *env) approve() {
	e.T.Helper()
	await.Nil(e.T, func() error { _, err := heldPlan(e.Cluster("a")); return err })
	plan, _ := heldPlan(e.Cluster("a"))
	e.slipway("approve", "a", plan.Hash)
}

func heldPlan(cluster *v1.Cluster) (*v1.Plan, error) {
	if cluster.Status.Plan == nil || cluster.Status.ObservedGeneration < cluster.Generation {
		return nil, errors.New("no plan is held: " + cluster.Status.Message)
	}
	return cluster.Status.Plan, nil
}

func TestOneEditCannotDropTheGuardsAndDoWhatTheyGuardAgainst(t *testing.T) {
	t.Parallel()
	e := setUp(t, `{approval: Manual, deletionProtection: true, deletionPolicy: Orphan, snapshots: {schedule: "@every 6h", retention: 9},
		controlPlane: {replicas: 3, machine: {driver: simulated}}, pools: [{name: db, replicas: 2, machine: {driver: simulated}}]}`)
	before := e.Names("a-")
	lost := []string{"approval: Manual", "deletionProtection", "deletionPolicy: Orphan", "less often", "keeps 5 scheduled snapshots in place of 9"}
	plan, _ := e.try(document("a", "{"+oneMachine+"}"), "plan", "-f", "-", "--field-manager", "test")
	for _, text := range append(lost, "slipway approve a") {
		if !strings.Contains(plan, text) {
			t.Errorf("the plan lacks %q:\n%s", text, plan)
		}
	}

	e.Stop()
	e.Apply("Cluster", "a", oneMachine)
	e.wantProtected()
	e.Start()
	held := e.Await("a", v1.ClusterUpdating, "slipway approve a").Status.Plan
	for i, text := range lost {
		if action := held.Actions[i]; action.Verb != v1.VerbUnguard || !action.Disruptive || !strings.Contains(action.Reason, text) {
			t.Errorf("action %d is %+v, and should be about %s", i, action, text)
		}
	}
	if !strings.Contains(plan, held.Hash) {
		t.Errorf("the plan that is held is %s, and the one shown was:\n%s", held.Hash, plan)
	}
	e.wantUntouched("a-", before)
	e.wantProtected()
	if schedule := e.State("a").Applied.Config.Snapshots.Schedule; schedule != "@every 6h" {
		t.Errorf("the schedule has become %q", schedule)
	}

	e.approve()
	e.awaitReplaced("a-", 1)
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	if left := len(e.Instances()); left != 0 {
		t.Errorf("%d instances remain", left)
	}
}

func TestAnApprovalDoesNotCoverAGuardThatIsDroppedLater(t *testing.T) {
	t.Parallel()
	const change = "approval: Manual, components: {kubelet: {args: {v: '2'}}}, " + oneMachine
	e := setUp(t, "{approval: Manual, deletionProtection: true, "+oneMachine+"}")
	e.Apply("Cluster", "a", "{deletionProtection: true, "+change+"}")
	first := e.Await("a", v1.ClusterUpdating, "slipway approve").Status.Plan.Hash
	e.Apply("Cluster", "a", "{"+change+"}")
	e.Patch("Cluster", "a", "metadata: {annotations: {slipway.dev/approved-plan: '"+first+"'}}")
	e.Settle()
	e.Await("a", v1.ClusterUpdating, "slipway approve")
	e.wantProtected()
	// One approval covers both the guard and the restart.
	e.approve()
	e.Await("a", v1.ClusterReady, "")
	e.Must(e.tryDelete(metav1.DeleteOptions{}))
}

func TestOrphanHoldsUntilItsRemovalIsApproved(t *testing.T) {
	t.Parallel()
	e := setUp(t, "{approval: Manual, deletionPolicy: Orphan, "+oneMachine+"}")
	e.Apply("Cluster", "a", oneMachine)
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	if left := len(e.Instances()); left != 1 {
		t.Errorf("%d instances remain", left)
	}
}

func TestARemovedGuardEndsWhenTheSpecIsAppliedOrNothingElseChanges(t *testing.T) {
	t.Parallel()
	const refused = "version: v1.32.3, " + oneMachine
	e := setUp(t, "{deletionProtection: true, "+oneMachine+"}")
	e.Apply("Cluster", "a", "{"+refused+"}")
	e.Await("a", v1.ClusterFailed, "")
	e.wantProtected()
	e.says(0, "why a", "deletionProtection holds until")

	e.Apply("Cluster", "a", "{deletionProtection: true, "+refused+"}")
	e.Await("a", v1.ClusterFailed, "")
	e.Apply("Cluster", "a", "{"+refused+"}")
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
}

func TestAGuardsRemovalCanBeApprovedWhileTheSpecCannotBeResolved(t *testing.T) {
	t.Parallel()
	e := setUp(t, "{approval: Manual, deletionProtection: true, "+oneMachine+"}")
	e.Apply("Cluster", "a", "{addons: [{name: x, secret: missing}], "+oneMachine+"}")
	e.wantProtected()
	e.approve()
	await.Nil(t, func() error { return e.tryDelete(metav1.DeleteOptions{}) })
	e.AwaitGone("Cluster", "a")
}

func TestARolloutRespectsWindowsWhoseRemovalAwaitsApproval(t *testing.T) {
	t.Parallel()
	open := spec(1, twoWorkers) + "approval: Manual\n"
	e := setUp(t, open+"maintenance: {windows: [{start: '"+time.Now().UTC().Add(6*time.Hour).Format("15:04")+"', duration: 1h}]}")
	workers := e.Names("a-w")
	e.says(0, "rollout restart a w --yes")
	e.Apply("Cluster", "a", open)
	e.Await("a", v1.ClusterUpdating, "")
	e.wantUntouched("a-w", workers)
	e.approve()
	e.Advance(time.Minute)
	e.awaitReplaced("a-w", 2, workers...)
}
