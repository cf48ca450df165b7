package await

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/memcluster"
)

var errTimeout = errors.New("timed out")

// history is what happens to an object named a while a command waits for it.
type history struct {
	name string
	// states has the object's first fields, and then a patch or "delete" for every ten seconds. The wait must outlast all but the last.
	states []string
	// failure is part of the wait's error, or empty if it succeeds.
	failure string
}

type waitFunc func(ctx context.Context, w Waiter, to *target.Target) error

// check plays the history on a fake clock, and returns the management cluster and what the wait has printed.
func (h history) check(t *testing.T, kind string, wait waitFunc) (c *memcluster.Cluster, printed string) {
	var output strings.Builder
	synctest.Test(t, func(t *testing.T) {
		c = memcluster.New(t)
		c.Create(kind, "a", h.states[0])
		ctx, cancel := context.WithTimeoutCause(t.Context(), 2*time.Minute, errTimeout)
		defer cancel()
		ui := console.New(nil, io.Discard, io.Discard)
		ui.Stdout, ui.Stderr = &output, &output
		ended := make(chan error, 1)
		go func() {
			ended <- wait(ctx, New(ui, &target.Flags{Context: "prod"}), &target.Target{Client: c.Client, Namespace: memcluster.Namespace})
		}()
		for _, state := range h.states[1:] {
			time.Sleep(10 * time.Second)
			synctest.Wait()
			switch {
			case len(ended) > 0:
				t.Fatalf("the wait has ended with %v before %s", <-ended, state)
			case state == "delete":
				c.Delete(kind, "a")
			default:
				c.Patch(kind, "a", state)
			}
		}
		wantFailure(t, <-ended, h.failure)
	})
	return c, output.String()
}

func wantFailure(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want %q", err, want)
	}
	if errors.Is(err, errTimeout) && !strings.Contains(want, errTimeout.Error()) {
		t.Errorf("the wait has lasted until its timeout: %v", err)
	}
}

func checkAll(t *testing.T, kind string, wait waitFunc, histories []history) {
	for _, h := range histories {
		t.Run(h.name, func(t *testing.T) { h.check(t, kind, wait) })
	}
}

// seen returns a status that follows an object's first generation.
func seen(fields string) string { return "status: {observedGeneration: 1, " + fields + "}" }

func annotated(name, value string) string {
	return fmt.Sprintf("metadata: {annotations: {%s: %s}}", name, value)
}

const (
	finalizer   = "metadata: {finalizers: [example.com/hold]}"
	noFinalizer = "metadata: {finalizers: null}"
)

func TestPollRetriesOnlyErrorsThatMayPass(t *testing.T) {
	for _, test := range []struct {
		first   error
		failure string
	}{
		{errors.New("connection refused"), ""},
		{apierrors.NewServiceUnavailable("starting"), ""},
		{Final(errors.New("refused")), "refused"},
		{apierrors.NewNotFound(schema.GroupResource{}, "a"), "not found"},
		{apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("no role")), "no role"},
	} {
		synctest.Test(t, func(t *testing.T) {
			next := test.first
			err := New(console.New(nil, io.Discard, io.Discard), nil).Poll(t.Context(), func() (string, error) {
				err := next
				next = nil
				return "", err
			})
			wantFailure(t, err, test.failure)
		})
	}
}

func waitForCluster(ctx context.Context, w Waiter, to *target.Target) error {
	return w.Cluster(ctx, to, to.Namespace, "a")
}

func TestWhenTheWaitForAClusterEnds(t *testing.T) {
	ready, updating := seen("phase: Ready"), seen("phase: Updating, message: draining")
	outdated := func(reason string) string {
		return seen("phase: Ready, defaults: {refreshID: r1}, conditions: [{type: Outdated, status: 'True', reason: " + reason + "}]")
	}
	const attention = "waits: [{message: no approval, needsAttention: true, remedy: Approve it., command: slipway approve a}]"
	checkAll(t, "Cluster", waitForCluster, []history{
		{"it becomes ready", []string{"", updating, ready}, ""},
		{"Ready is about an earlier spec", []string{"status: {phase: Ready}", ready}, ""},
		{"a failure is about an earlier spec", []string{"status: {failure: {message: old}}", seen("phase: Ready, failure: null")}, ""},
		{"a status with no text", []string{seen(""), seen("waits: [{reason: Other}]"), ready}, ""},
		{"no server", []string{""}, "timed out: " + service.NoServer},
		{"a timeout", []string{updating}, "timed out: draining"},
		{
			"a person must act", []string{seen("phase: Updating, " + attention)},
			"timed out: needs attention: no approval. Approve it. The command is `slipway approve a --context prod`",
		},
		{"it is paused", []string{updating, seen("phase: Paused")}, "it is paused"},
		{"it is being deleted", []string{finalizer + ", " + updating, "delete", "status: {observedGeneration: 2}"}, "it is being deleted"},
		{"it is gone", []string{updating, "delete"}, "not found"},
		{"a permanent failure", []string{updating, seen("failure: {message: bad flag}, " + attention)}, "bad flag\nTo do: Approve it."},
		{"a failure with a later retry", []string{seen("failure: {message: bad, nextRetry: '2001-01-01T00:00:00Z'}")}, "bad\nThe server tries again"},
		{"a failure whose retry is due", []string{seen("failure: {message: bad, nextRetry: '1999-01-01T00:00:00Z'}"), ready}, ""},
		{
			"a retry that the server has not seen",
			[]string{annotated(v1.AnnotationRetry, "'true'") + ", " + seen("failure: {message: again}"), annotated(v1.AnnotationRetry, "null")}, "again",
		},
		{"a retry while it is paused", []string{annotated(v1.AnnotationRetry, "'true'") + ", " + seen("phase: Paused")}, "it is paused"},
		{
			"a resumed upgrade that the server has not seen",
			[]string{annotated(v1.AnnotationResumeUpgrade, "h1") + ", " + seen("phase: Ready, versionHold: {id: h1}"), seen("versionHold: null")}, "",
		},
		{"the request for an earlier hold", []string{annotated(v1.AnnotationResumeUpgrade, "h0") + ", " + seen("phase: Ready, versionHold: {id: h1}")}, ""},
		{
			"a refresh that the server has not seen",
			[]string{annotated(v1.AnnotationRefresh, "r1") + ", " + outdated("RefreshAvailable"), seen("conditions: []")}, "",
		},
		{"the request for an earlier refresh", []string{annotated(v1.AnnotationRefresh, "r0") + ", " + outdated("RefreshAvailable")}, ""},
		{"a canceled refresh that the server has not seen", []string{outdated("RefreshRequested"), outdated("RefreshAvailable")}, ""},
		{
			"the steps of a new cluster",
			[]string{
				"spec: {controlPlane: {machine: {driver: simulated}}}, " + seen("phase: Pending"),
				seen("phase: Provisioning, conditions: [{type: Pending, status: 'False'}]"),
				seen("conditions: [{type: Provisioned, status: 'True'}]"),
				ready,
			}, "",
		},
	})
}

func TestWhichFailedMachinesEndTheWaitForACluster(t *testing.T) {
	const (
		invalid = "spec: {driver: ec2}, status: {failureReason: InvalidConfiguration, failureMessage: no such image}"
		unfit   = "spec: {driver: ssh}, status: {conditions: [{type: Ready, reason: Error, message: 'create instance: swap is on'}]}"
		unasked = "spec: {driver: ssh}"
	)
	for _, test := range []struct {
		name       string
		generation int64
		phase      v1.ClusterPhase
		machines   []string
		failure    string
	}{
		{"a new cluster's invalid config", 1, v1.ClusterPending, []string{invalid}, "machine m0: no such image"},
		{"a config that an edit may have corrected", 2, v1.ClusterPending, []string{invalid}, ""},
		{"a ready cluster", 1, v1.ClusterReady, []string{invalid}, ""},
		{"hosts that fail their preflight checks", 1, v1.ClusterPending, []string{unfit, unfit}, "keeps trying:\nswap is on\nswap is on"},
		{"a host that has not been checked yet", 1, v1.ClusterPending, []string{unfit, unasked}, ""},
		{"a host for a cluster that runs", 1, v1.ClusterUpdating, []string{unfit}, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := memcluster.New(t)
			for i, fields := range test.machines {
				c.Create("Machine", fmt.Sprint("m", i), "metadata: {labels: {"+v1.LabelCluster+": a}}, "+fields)
			}
			cluster := &v1.Cluster{Status: v1.ClusterStatus{Phase: test.phase}}
			cluster.Namespace, cluster.Name, cluster.Generation = memcluster.Namespace, "a", test.generation
			wantFailure(t, Waiter{}.stuck(t.Context(), &target.Target{Client: c.Client}, cluster), test.failure)
		})
	}
}

func TestWhenTheWaitForAGroupEnds(t *testing.T) {
	notReady := func(reason string) string {
		return seen("conditions: [{type: Ready, status: 'False', reason: " + reason + ", message: the cause}]")
	}
	const ready = "conditions: [{type: Ready, status: 'True'}]"
	checkAll(t, "MachineDeployment", func(ctx context.Context, w Waiter, to *target.Target) error {
		return w.Ready(ctx, to, target.Object("MachineDeployment", to.Namespace, "a"))
	}, []history{
		{"it becomes ready", []string{seen(""), notReady("Scaling"), seen(ready)}, ""},
		{"Ready is about an earlier spec", []string{"status: {" + ready + "}", seen("")}, ""},
		{"an invalid config", []string{notReady("InvalidConfiguration")}, "the cause"},
		{"a missed deadline", []string{notReady("ProgressDeadlineExceeded")}, "the cause"},
		{"a pause", []string{notReady("Paused")}, "the cause"},
	})
}

func followOperation(ctx context.Context, w Waiter, to *target.Target) error {
	o := &v1.Operation{}
	o.Namespace, o.Name = to.Namespace, "a"
	return w.Follow(ctx, to, o, true, "Rotating")
}

func TestWhenTheWaitForAnOperationEnds(t *testing.T) {
	running := seen("phase: Running, message: restarting")
	failing := seen("phase: Running, message: '" + v1.RetryingAfter + "no quorum'")
	succeeded := seen("phase: Succeeded")
	checkAll(t, "Operation", followOperation, []history{
		{"it succeeds", []string{"", running, succeeded}, ""},
		{"it fails", []string{running, seen("phase: Failed, message: damaged")}, "operation/a: damaged"},
		{"it is held", []string{running, seen("phase: Held")}, ""},
		{"it was held before --continue", []string{"status: {phase: Held}", running, succeeded}, ""},
		{"two failures", []string{failing, running, failing, succeeded}, ""},
		{"three failures", []string{failing, running, failing, running, failing}, "the server keeps trying again after: no quorum"},
		{"a failure that lasts", []string{failing, failing, failing}, "the server keeps trying again after: no quorum"},
	})
}

func TestAnOperationThatOutlastsItsWaitStaysRequested(t *testing.T) {
	c, printed := history{states: []string{""}, failure: "timed out"}.check(t, "Operation", followOperation)
	if !strings.Contains(printed, "`slipway delete operation a -n test --context prod` withdraws it") {
		t.Errorf("the output is %q", printed)
	}
	c.WantWrites("")
}

func TestWhenTheWaitForADeletionEnds(t *testing.T) {
	for _, kind := range []string{"Cluster", "Driver"} {
		checkAll(t, kind, func(ctx context.Context, w Waiter, to *target.Target) error {
			return w.Gone(ctx, to, target.Object(kind, to.Namespace, "a"))
		}, []history{
			{"a " + kind + " is gone", []string{finalizer, "delete", noFinalizer}, ""},
			{"a " + kind + " stays", []string{finalizer + ", status: {message: draining}", "delete"}, "timed out: draining"},
		})
	}
	checkAll(t, "Machine", func(ctx context.Context, w Waiter, to *target.Target) error {
		deleted := target.Object("Machine", to.Namespace, "a")
		deleted.SetUID("earlier")
		return w.Gone(ctx, to, deleted)
	}, []history{{"another object has its name", []string{""}, ""}})
}
