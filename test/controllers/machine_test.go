package controllers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/sweep"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
)

const direct = "{clusterName: a, driver: simulated}"

func TestAnInstanceWhoseCreationWasNotRecordedIsFoundAgain(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.fault("Create's answer", errors.New("connection reset"))
	e.Apply("Machine", "m", direct)
	await.Nil(t, func() error {
		if len(e.Instances()) != 4 {
			return errors.New("no instance yet")
		}
		return nil
	})
	e.Restart()
	e.awaitCondition("m", v1.ConditionReady, "True")
	e.Patch("Machine", "m", "status: null", "status")
	e.awaitCondition("m", v1.ConditionInstanceExists, "True")
	if m := e.machine("m"); e.called("Create") != 4 || m.Status.Phase != v1.MachineRunning || len(m.Status.Addresses) == 0 {
		t.Errorf("%d calls of Create; status: %+v", e.called("Create"), m.Status)
	}
}

func TestEachDriverErrorIsHandledAccordingToItsType(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.fault("Create", drivers.RetryAfter(time.Hour, errors.New("slow down")))
	e.Apply("Machine", "m", direct)
	e.awaitCondition("m", v1.ConditionReady, "2 of 4", "slow down")
	calls := e.called("Create")
	if e.Advance(50 * time.Minute); e.called("Create") != calls {
		t.Error("it did not wait as it was asked to")
	}
	e.fault("Create", drivers.InvalidConfig(errors.New("no such image")))
	e.Advance(11 * time.Minute)
	e.Restart()
	if e.Advance(time.Hour); e.called("Create") != calls+1 || e.machine("m").Status.Phase != v1.MachineFailed {
		t.Errorf("%d more calls; status: %+v", e.called("Create")-calls, e.machine("m").Status)
	}
	e.Apply("Machine", "typo", "{clusterName: a, driver: simulated, config: {dealy: 1s}}")
	e.awaitCondition("typo", v1.ConditionReady, `did you mean "delay"`)
	for _, name := range []string{"m", "typo"} {
		e.Delete("Machine", name)
		e.AwaitGone("Machine", name)
	}
}

func TestOnlyAConfirmedLossMakesAMachineFailed(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Apply("Machine", "m", direct)
	e.awaitCondition("m", v1.ConditionReady, "True")
	names := e.Names("")
	for _, outage := range []error{errors.New("503"), fmt.Errorf("an empty list: %w", drivers.ErrNotFound)} {
		e.fault("Get", outage)
		e.Advance(time.Hour)
		e.awaitCondition("m", v1.ConditionInstanceExists, "Unknown")
		if e.wantUntouched("", names); e.machine("m").Status.Phase != v1.MachineRunning {
			t.Fatalf("after %v: %+v", outage, e.machine("m").Status)
		}
	}
	e.Simulate("a", func(c *simulation.Cluster) { c.Unreachable = true })
	e.Advance(time.Hour)
	e.awaitCondition("m", v1.ConditionInstanceExists, "Unknown", "is unreachable")
	e.fault("Get", nil)
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Unreachable = false
		delete(c.Machines, c.Machine("m").Ref.ID)
	})
	e.Advance(time.Minute)
	e.awaitCondition("m", v1.ConditionInstanceExists, "False")
	if e.Advance(time.Hour); e.machine("m").Status.Phase != v1.MachineFailed || len(e.Instances()) != 3 {
		t.Errorf("%d instances; status: %+v", len(e.Instances()), e.machine("m").Status)
	}
	e.Delete("Machine", "m")
	e.AwaitGone("Machine", "m")
}

func TestDeletionRunsInOrderAndNamesWhatBlocksIt(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Apply("Machine", "m", "{clusterName: a, driver: simulated, drain: {timeout: 1h}, "+
		"lifecycleHooks: {preDrain: [{name: first, owner: ann}], preTerminate: [{name: last, owner: bo}]}}")
	e.awaitCondition("m", v1.ConditionReady, "True")
	want := func(instance, node, drained bool) {
		t.Helper()
		e.Settle()
		e.Simulate("a", func(c *simulation.Cluster) {
			if got := [3]bool{c.Machine("m") != nil, c.Nodes["m"] != nil, slices.Contains(c.Drained, "m")}; got != [3]bool{instance, node, drained} {
				t.Errorf("instance, Node and drain: %v", got)
			}
		})
	}
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Obstacles = map[string][]workload.Obstacle{"m": {{Pod: "shop/db-0", Budget: "db"}}}
	})
	e.Delete("Machine", "m")
	e.awaitCondition("m", v1.ConditionDrainable, "False", "first (of ann)")
	want(true, true, false)
	e.Patch("Machine", "m", "spec: {lifecycleHooks: {preDrain: null}}")
	e.awaitCondition("m", v1.ConditionDrained, "False", "shop/db-0", "PodDisruptionBudget db")
	e.Advance(61 * time.Minute)
	e.awaitCondition("m", v1.ConditionDrained, "True", "gave up after 1h")
	e.awaitCondition("m", v1.ConditionTerminable, "False", "last (of bo)")
	want(true, true, true)
	e.Patch("Machine", "m", fmt.Sprintf("spec: {lifecycleHooks: {preTerminate: [{name: %s, owner: %s}]}}", v1.LeaveHookName, v1.LeaveHookOwner))
	e.AwaitGone("Machine", "m")
	want(false, false, true)

	excluded := e.Names("a-w")[0]
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Obstacles = map[string][]workload.Obstacle{excluded: {{Pod: "shop/db-1"}}}
	})
	e.Patch("Machine", excluded, fmt.Sprintf("metadata: {annotations: {%s: '', %s: ''}}", v1.AnnotationExcludeDrain, v1.AnnotationPaused))
	e.Delete("Machine", excluded)
	e.awaitCondition(excluded, v1.ConditionReady, "paused")
	e.Patch("Machine", excluded, fmt.Sprintf("metadata: {annotations: {%s: null}}", v1.AnnotationPaused))
	e.AwaitGone("Machine", excluded)
}

func TestLabelsTaintsAndDrainChangeInPlace(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, "machine: {driver: simulated, config: {instanceType: big}}, labels: {old: x}, taints: [{key: old, effect: NoSchedule}]"))
	names := e.Names("")
	worker := e.Names("a-w")[0]
	e.Simulate("a", func(c *simulation.Cluster) {
		node := c.Nodes[worker].DeepCopy()
		node.Labels["theirs"], node.Spec.Taints = "x", append(node.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
		c.Nodes[worker] = node
	})
	e.change(spec(1, "machine: {driver: simulated, config: {instanceType: big}}, labels: {new: x}, taints: [{key: new, effect: NoExecute}], drain: {timeout: 1m}"))
	e.Advance(time.Hour)
	e.wantUntouched("", names)
	e.Simulate("a", func(c *simulation.Cluster) {
		node := c.Nodes[worker]
		if got := fmt.Sprint(node.Labels, node.Spec.Taints); strings.Contains(got, "old") || strings.Count(got, "theirs") != 2 || strings.Count(got, "new") != 2 ||
			node.Labels[corev1.LabelInstanceTypeStable] != "big" || c.Machine(worker).Restarts > 0 {
			t.Errorf("%s, after %d restarts", got, c.Machine(worker).Restarts)
		}
	})
	if m := e.machine(worker); m.Spec.Drain.Timeout == nil || m.Labels[corev1.LabelTopologyZone] != "a" {
		t.Errorf("%+v %v", m.Spec, m.Labels)
	}
}

func TestAbandonEndsADeletionThatHasLostItsCredential(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.PutSecret("cloud", v1.SecretTypeCredential, map[string]string{"key": "0123456789"})
	e.change(spec(1, "machine: {driver: simulated, credentialSecret: cloud}"))
	e.Delete("Secret", "cloud")
	await.Nil(t, func() error {
		if _, err := e.Server.Secrets.Get(t.Context(), e.Namespace, "cloud", v1.SecretTypeCredential); err == nil {
			return errors.New("the Secret is still cached")
		}
		return nil
	})
	worker := e.Names("a-w")[0]
	e.Delete("Cluster", "a")
	e.Await("a", v1.ClusterDeleting, `there is no Secret "cloud"`)
	output := e.slipway("delete", "cluster", "a", "--abandon", "--yes")
	records, err := e.API.Kube.CoreV1().ConfigMaps(e.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: v1.LabelCluster})
	e.Must(err)
	if len(records.Items) != 1 || !strings.Contains(records.Items[0].Data["machine-"+worker], "simulated://") ||
		!strings.Contains(output, records.Items[0].Name) || len(e.Instances()) != 1 {
		t.Errorf("%s\nrecords: %v; %d instances", output, records.Items, len(e.Instances()))
	}
}

// This test sets an environment variable for the whole process, so it cannot run in parallel.
func TestStrayInstancesAreReportedAndDeletedOnlyIfEnabled(t *testing.T) {
	e := setUp(t, spec(1, twoWorkers))
	e.Simulate("a", func(c *simulation.Cluster) {
		_, err := c.Add(simulation.Machine{Ref: drivers.Ref{Namespace: e.Namespace, Name: "stray", ID: "abc"}})
		e.Must(err)
	})
	sweeper := sweep.New(e.Server.Env)
	e.Must(errors.Join(sweeper.Sweep(t.Context()), sweeper.Sweep(t.Context())))
	if e.AwaitEvent("/stray, with the ID abc, has no Machine"); len(e.Instances()) != 4 {
		t.Errorf("%d instances", len(e.Instances()))
	}
	t.Setenv("SLIPWAY_DELETE_STRAY_INSTANCES", "true")
	e.Patch("Cluster", "a", "{spec: {paused: true}}")
	e.Await("a", v1.ClusterPaused, "")
	if e.Must(sweeper.Sweep(t.Context())); len(e.Instances()) != 4 {
		t.Errorf("a paused cluster is left with %d instances", len(e.Instances()))
	}
	e.Patch("Cluster", "a", "{spec: {paused: false}}")
	e.Await("a", v1.ClusterReady, "")
	if e.Must(sweeper.Sweep(t.Context())); len(e.Instances()) != 3 {
		t.Errorf("%d instances", len(e.Instances()))
	}
}
