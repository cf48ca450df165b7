package controllers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func TestScaleRolloutHistoryAndUndo(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.slipway("scale", "a", "w", "--replicas", "4", "--wait")
	old := e.Names("a-w")
	if len(old) != 4 || *e.Cluster("a").Spec.Pools[0].Replicas != 4 || e.called("Create") != 5 {
		t.Fatalf("machines: %v; %d calls of Create", old, e.called("Create"))
	}
	e.Patch("Machine", old[1], fmt.Sprintf("metadata: {annotations: {%s: 'yes'}}", v1.AnnotationDeleteMachine))
	e.Settle()
	e.Patch("MachineDeployment", "a-w", "spec: {replicas: 3}", "scale")
	e.awaitReplaced("a-w", 3, old[1])

	e.slipway("rollout", "pause", "a-w")
	e.change(spec(1, "replicas: 2, machine: {driver: simulated, config: {instanceType: big}}"))
	if now := e.Names("a-w"); len(now) != 2 || !slices.Contains(old, now[0]) || !slices.Contains(old, now[1]) {
		t.Fatalf("a paused pool went from %v to %v", old, now)
	}
	e.slipway("rollout", "resume", "a/w", "--yes")
	e.slipway("rollout", "status", "pool/a-w")
	e.awaitReplaced("a-w", 2, old...)
	if history := e.slipway("rollout", "history", "a", "w"); strings.Count(history, "\n") != 3 || !strings.Contains(history, "big") {
		t.Error(history)
	}
	for _, verb := range []string{"undo", "restart"} {
		old = e.Names("a-w")
		e.slipway("rollout", verb, "a", "w", "--yes")
		e.awaitReplaced("a-w", 2, old...)
	}
	if pool := e.Cluster("a").Spec.Pools[0]; pool.Machine.Config != nil || e.Machines("a-w")[0].Spec.Config != nil {
		t.Errorf("undo left %s", pool.Machine.Config.Raw)
	}
}

func TestAnAutoscaledPoolsSizeIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, "autoscale: {min: 2, max: 5}, machine: {driver: simulated}"))
	e.Patch("MachineDeployment", "a-w", "spec: {replicas: 3}", "scale")
	e.change(spec(1, "replicas: 1, autoscale: {min: 1, max: 5}, machine: {driver: simulated}"))
	pool, err := e.API.MachineDeployments(e.Namespace).Get(t.Context(), "a-w", metav1.GetOptions{})
	e.Must(err)
	m := e.Machines("a-w")[0]
	if *pool.Spec.Replicas != 3 || pool.Annotations[v1.AnnotationAutoscaleMin] != "1" || pool.Annotations[v1.AnnotationAutoscaleMax] != "5" ||
		metav1.GetControllerOf(&m).Kind != "MachineSet" || m.Spec.ProviderID == "" || m.Status.NodeRef == nil {
		t.Errorf("%d replicas, %v; machine: %+v", *pool.Spec.Replicas, pool.Annotations, m)
	}
	if output, code := e.try("", "scale", "a", "w", "--replicas", "1"); code != 2 {
		t.Error(code, output)
	}
}

func TestOnDeleteReplacesOnlyWhatIsDeleted(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	old := e.Names("a-w")
	e.change(spec(1, "replicas: 2, strategy: {type: OnDelete}, machine: {driver: simulated, config: {instanceType: big}}"))
	e.wantUntouched("a-w", old)
	e.Delete("Machine", old[0])
	e.awaitReplaced("a-w", 2, old[0])
	if now := e.Machines("a-w"); !slices.Contains(e.Names("a-w"), old[1]) || (now[0].Spec.Config == nil) == (now[1].Spec.Config == nil) {
		t.Errorf("machines: %v", e.Names("a-w"))
	}
	if err := e.TryApply("Cluster", "a", spec(1, "strategy: {type: Recreate}, "+twoWorkers)); err == nil {
		t.Error("an unknown strategy was taken")
	}
}

func TestNewMachinesThatNeverJoinKeepTheOldOnesAndHaveLimitedRetries(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	old := e.Names("a-w")
	e.Apply("Cluster", "a", spec(1, "replicas: 2, machine: {driver: simulated, config: {broken: true}}"))
	e.Await("a", v1.ClusterUpdating, "kubelet is crash-looping")
	await.Nil(t, func() error {
		e.Advance(time.Hour)
		pool, _ := e.Server.MachineDeployments.Get(e.Namespace, "a-w")
		if ready := pool.Status.Conditions[0]; ready.Reason != "ProgressDeadlineExceeded" || !strings.Contains(ready.Message, "no more are tried") {
			return fmt.Errorf("%+v", ready)
		}
		return nil
	})
	made := e.called("Create")
	e.Restart()
	if e.Advance(24 * time.Hour); made > 3+6 || e.called("Create") != made {
		t.Errorf("%d machines were made, and then %d more", made, e.called("Create")-made)
	}
	e.change(spec(1, twoWorkers))
	e.wantUntouched("a-w", old)
}

func TestADeadWorkerIsReplacedButNotWhileTheClusterIsUnreachable(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	old := e.Names("a-")
	victim := e.Names("a-w")[0]
	e.stop(victim)
	e.Simulate("a", func(c *simulation.Cluster) { c.Unreachable = true })
	e.Await("a", v1.ClusterDegraded, "cannot see the cluster")
	e.Settle()
	e.Advance(24 * time.Hour)
	e.wantUntouched("a-", old)
	e.Simulate("a", func(c *simulation.Cluster) { c.Unreachable = false })
	e.awaitReplaced("a-w", 2, victim)
	e.AwaitEvent("replacing machine " + victim + ": its Node has not been Ready")

	e.change(spec(1, "healthCheck: {enabled: false}, "+twoWorkers))
	old = e.Names("a-w")
	e.stop(old[0])
	e.Advance(24 * time.Hour)
	e.wantUntouched("a-w", old)
}

func TestASetAdoptsAndReleasesByItsSelector(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Apply("Machine", "s-orphan", direct)
	e.Patch("Machine", "s-orphan", "metadata: {labels: {set: s}}")
	set := "{clusterName: a, replicas: 1, selector: %s, template: {metadata: {labels: {set: s}}, spec: {driver: simulated}}}"
	for selector, cause := range map[string]string{"{}": "matches nothing", "{matchLabels: {set: t}}": "does not match"} {
		e.Apply("MachineSet", "s", fmt.Sprintf(set, selector))
		await.Nil(t, func() error {
			if s, _ := e.Server.MachineSets.Get(e.Namespace, "s"); s == nil || !strings.Contains(fmt.Sprint(s.Status.Conditions), cause) {
				return fmt.Errorf("no %q yet", cause)
			}
			return nil
		})
	}
	e.Apply("MachineSet", "s", fmt.Sprintf(set, "{matchLabels: {set: s}}"))
	e.AwaitEvent("Adopted s-orphan")
	e.wantUntouched("s-", []string{"s-orphan"})
	e.Patch("Machine", "s-orphan", "metadata: {labels: {set: null}}")
	e.AwaitEvent("Released s-orphan")
	e.awaitReplaced("s-", 2)
	e.slipway("delete", "machineset", "s", "--yes")
	e.wantUntouched("s-", []string{"s-orphan"})
}
