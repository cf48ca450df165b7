package controllers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/sweep"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner"
	"slipway.dev/slipway/test/support/await"
)

func withPools(pools string) string {
	return "controlPlane: {machine: {driver: simulated}}\npools: [" + pools + "]\n"
}

const outOfQuota = "machine: {driver: simulated, config: {fail: quota exceeded}}"

func TestARenamedPoolKeepsItsWorkersUntilTheNewOnesAreAvailableAndIsThenDeletedInOrder(t *testing.T) {
	t.Parallel()
	original := withPools("{name: old, replicas: 3, machine: {driver: simulated}}")
	e := setUp(t, original)
	old := e.Names("a-old")
	e.Apply("Cluster", "a", withPools("{name: new, replicas: 3, "+outOfQuota+"}"))
	e.Await("a", v1.ClusterUpdating, "quota exceeded")
	e.Restart()
	e.Await("a", v1.ClusterUpdating, "before pool a-old is removed")
	e.wantUntouched("a-old", old)
	e.change(original)
	e.awaitReplaced("a-new", 0)
	e.wantUntouched("a-old", old)

	e.Patch("Machine", old[2], fmt.Sprintf("metadata: {annotations: {%s: 'yes'}}", v1.AnnotationDeleteMachine))
	renamed := withPools("{name: new, replicas: 3, machine: {driver: simulated}}")
	e.Settle()
	proposed := e.Cluster("a")
	proposed.Spec.Pools[0].Name = "new"
	plan, err := provisioner.Plan(t.Context(), provisioner.Options{Runtime: e.Server.Runtime, Drivers: e.Server.Drivers, Clock: e.Server.Clock}, proposed)
	e.Must(err)
	var planned []string
	for _, action := range plan.Actions {
		if action.Verb == v1.VerbDelete {
			planned = append(planned, strings.TrimPrefix(action.Target, "machine/"))
		}
	}
	if len(planned) != 3 || planned[0] != old[2] || plan.Actions[0].Verb != v1.VerbCreate {
		t.Fatalf("%+v", plan)
	}
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Obstacles = map[string][]workload.Obstacle{planned[0]: {{Pod: "shop/db-0", Budget: "db"}}}
	})
	e.Apply("Cluster", "a", renamed)
	e.Await("a", v1.ClusterUpdating, "PodDisruptionBudget db")
	e.wantInService(planned[1:]...)
	e.Simulate("a", func(c *simulation.Cluster) { c.Obstacles = nil })
	e.awaitReplaced("a-old", 0)
	e.Simulate("a", func(c *simulation.Cluster) {
		if !slices.Equal(c.Drained, planned) {
			t.Errorf("the plan showed %v, and %v were drained", planned, c.Drained)
		}
	})
}

func TestAPoolThatIsHalfRemovedComesBackWhole(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	holder := e.Names("a-w")[0]
	e.bindVolume("shop/data-0", holder)
	e.Apply("Cluster", "a", withPools(""))
	e.Await("a", v1.ClusterUpdating, e.discardCommand(holder))
	e.change(spec(1, twoWorkers))
	e.awaitReplaced("a-w", 2)
	e.wantInService(holder)
	if pool, _ := e.Server.MachineDeployments.Get(e.Namespace, "a-w"); pool.Spec.Paused {
		t.Error("the pool is still paused")
	}
}

func TestAPoolShrinksOnlyAfterTheGrowthOfTheSameEdit(t *testing.T) {
	t.Parallel()
	sizes := func(first, second int) string {
		return withPools(fmt.Sprintf("{name: p, replicas: %d, machine: {driver: simulated}}, {name: q, replicas: %d, machine: {driver: simulated}}", first, second))
	}
	e := setUp(t, sizes(3, 1))
	shrinking := e.Names("a-p")
	e.fault("Create", drivers.RetryAfter(time.Second, errors.New("quota exceeded")))
	e.Apply("Cluster", "a", sizes(2, 2))
	e.Await("a", v1.ClusterUpdating, "before pool a-p shrinks")
	e.Restart()
	e.wantUntouched("a-p", shrinking)
	e.fault("Create", nil)
	e.awaitReplaced("a-p", 2)

	// Growth that an earlier edit requested does not block a later edit, which may be meant to free the quota.
	e.fault("Create", drivers.RetryAfter(time.Second, errors.New("quota exceeded")))
	e.Apply("Cluster", "a", sizes(2, 3))
	e.Await("a", v1.ClusterUpdating, "a-q")
	e.Apply("Cluster", "a", sizes(1, 3))
	await.Nil(t, func() error {
		if left := e.Names("a-p"); len(left) != 1 {
			return fmt.Errorf("the pool has %v", left)
		}
		return nil
	})
}

func TestAnAnnotatedMachineIsDeletedFirstWhicheverSetItIsIn(t *testing.T) {
	t.Parallel()
	for _, paused := range []bool{false, true} {
		e := setUp(t, spec(1, "replicas: 3, machine: {driver: simulated}"))
		old := e.Names("a-w")
		e.change(spec(1, "replicas: 3, strategy: {type: OnDelete}, machine: {driver: simulated, config: {instanceType: big}}"))
		e.Delete("Machine", old[0])
		e.awaitReplaced("a-w", 3, old[0])
		updated := slices.DeleteFunc(e.Names("a-w"), func(name string) bool { return slices.Contains(old, name) })[0]
		e.Patch("MachineDeployment", "a-w", fmt.Sprintf("spec: {paused: %t}", paused))
		e.Patch("Machine", updated, fmt.Sprintf("metadata: {annotations: {%s: 'yes'}}", v1.AnnotationDeleteMachine))
		e.Settle()
		e.Patch("MachineDeployment", "a-w", "spec: {replicas: 2}", "scale")
		e.awaitReplaced("a-w", 2, updated)
		e.wantInService(old[1:]...)
	}
}

// census tracks the Nodes with a prefix. It records the lowest number in service, and the highest number that existed.
type census struct {
	sync.Mutex
	fewest, most int
}

func (e *env) takeCensus(prefix string, size int) *census {
	seen, world, cluster := &census{fewest: size, most: size}, e.World, driverargs.Ref(e.Cluster("a"))
	world.WatchNodes(func(drivers.Ref, string) {
		_ = world.View(cluster, func(c *simulation.Cluster) error {
			inService, existing := 0, 0
			for name, node := range c.Nodes {
				if !strings.HasPrefix(name, prefix) || c.Machine(name) == nil {
					continue
				}
				if existing++; workload.Ready(node) && !node.Spec.Unschedulable {
					inService++
				}
			}
			seen.Lock()
			defer seen.Unlock()
			seen.fewest, seen.most = min(seen.fewest, inService), max(seen.most, existing)
			return nil
		})
	})
	return seen
}

func (e *env) deleteAll(kind string, propagation metav1.DeletionPropagation) {
	e.T.Helper()
	e.Must(e.Resource(kind).DeleteCollection(e.T.Context(), metav1.DeleteOptions{PropagationPolicy: &propagation}, metav1.ListOptions{}))
}

func TestUnderProtectionDeletedMachinesAreReplacedFirst(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind, prefix string
		propagation  metav1.DeletionPropagation
	}{
		{"Machine", "a-", metav1.DeletePropagationBackground},
		{"MachineSet", "a-w", metav1.DeletePropagationForeground},
		{"MachineDeployment", "a-w", metav1.DeletePropagationBackground},
		{"MachineDeployment", "a-w", metav1.DeletePropagationForeground},
		{"ControlPlane", plane, metav1.DeletePropagationForeground},
	} {
		t.Run(c.kind+string(c.propagation), func(t *testing.T) {
			t.Parallel()
			e := setUp(t, spec(3, "replicas: 3, machine: {driver: simulated}")+"deletionProtection: true")
			old, workers, members := e.Names(c.prefix), e.takeCensus("a-w", 3), e.takeCensus(plane, 3)
			e.fault("Create", drivers.RetryAfter(100*time.Millisecond, errors.New("no capacity")))
			e.deleteAll(c.kind, c.propagation)
			for _, name := range old {
				e.awaitCondition(name, v1.ConditionDrainable, "False", "deletionProtection", "its replacement")
			}
			e.wantInService(old...)
			e.fault("Create", nil)
			e.awaitReplaced(c.prefix, len(old), old...)
			e.wantEtcd(3, 0)
			e.Stop()
			if workers.fewest < 3 || workers.most > 4 || members.fewest < 3 {
				t.Errorf("from %d workers in service to %d in all, and at least %d members in service", workers.fewest, workers.most, members.fewest)
			}
		})
	}
}

func TestDeletingAClusterWithCascadeOrphanLeavesItRunningEvenIfTheServerIsDown(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Stop()
	e.deleteAll("Cluster", metav1.DeletePropagationOrphan)
	await.Nil(t, func() error {
		pool, err := e.API.MachineDeployments(e.Namespace).Get(t.Context(), "a-w", metav1.GetOptions{})
		if err == nil && len(pool.OwnerReferences) > 0 {
			err = fmt.Errorf("the garbage collector has yet to release %s", pool.Name)
		}
		return err
	})
	// This is the request that the garbage collector sends next.
	cluster := e.Cluster("a")
	cluster.Finalizers = []string{v1.Finalizer}
	if _, err := e.API.Clusters(e.Namespace).Update(t.Context(), cluster, metav1.UpdateOptions{}); err == nil {
		t.Fatal("the finalizer was removed before the server had seen it")
	}
	if e.Resource("Cluster").Delete(t.Context(), "a", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}) == nil {
		t.Fatal("a second deletion took the finalizer away")
	}
	e.Start()
	e.AwaitGone("Cluster", "a")
	kept := slices.ContainsFunc(e.SecretNames(), func(name string) bool { return strings.HasPrefix(name, "a-orphaned-") })
	if len(e.Instances()) != 3 || !kept {
		t.Errorf("%d instances; Secrets: %v", len(e.Instances()), e.SecretNames())
	}
}

func TestDeletingADependentWithCascadeOrphanDestroysNoInstance(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, "autoscale: {min: 1, max: 5}, machine: {driver: simulated}"))
	first := e.Names("a-")
	e.Patch("MachineDeployment", "a-w", "spec: {replicas: 2}", "scale")
	e.slipway("rollout", "restart", "a-w", "--yes")
	e.slipway("rollout", "restart", plane, "--yes")
	e.awaitReplaced("a-", 3, first...)
	all := e.Names("a-")
	for kind, name := range map[string]string{"MachineDeployment": "a-w", "ControlPlane": plane,
		"MachineSet": metav1.GetControllerOf(&e.Machines("a-w")[0]).Name} {
		before, err := e.Resource(kind).Get(t.Context(), name, metav1.GetOptions{})
		e.Must(err)
		e.Must(e.Resource(kind).Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
		await.Nil(t, func() error {
			after, err := e.Resource(kind).Get(t.Context(), name, metav1.GetOptions{})
			if err == nil && after.GetUID() == before.GetUID() {
				err = fmt.Errorf("%s %s has yet to be created again", kind, name)
			}
			return err
		})
		e.wantUntouched("a-", all)
	}

	worker := e.Names("a-w")[0]
	e.Must(e.Resource("Machine").Delete(t.Context(), worker, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	e.awaitReplaced("a-w", 2, worker)
	sweeper := sweep.New(e.Server.Env)
	for range 2 {
		e.Must(sweeper.Sweep(t.Context()))
	}
	e.wantInService(worker)
	if events := strings.Join(e.Events(), "\n"); strings.Contains(events, "StrayInstance") {
		t.Error(events)
	}
}
