package provisioner_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestRemoveRetriesAndCleansUpACreateThatNeverFinished(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	spy.play(func(method string, _ drivers.Request) (drivers.Result, error) {
		return drivers.Result{State: []byte(`{"made":"half"}`)}, errors.New(method + " broke")
	})
	e.Apply("Cluster", "a", bare)
	e.Await("a", v1.ClusterFailed, "Create broke")
	e.Delete("Cluster", "a")
	e.Await("a", v1.ClusterDeleting, "Remove broke")
	if got := string(spy.of("Remove")[0].State); got != `{"made":"half"}` {
		t.Errorf("Remove got the state %s", got)
	}
	spy.play(func(string, drivers.Request) (drivers.Result, error) {
		return drivers.Result{Progress: drivers.Wait(20*time.Millisecond, "the disks")}, nil
	})
	e.Await("a", v1.ClusterDeleting, "the disks")
	spy.play(nil)
	e.AwaitGone("Cluster", "a")
	if got := e.SecretNames(); len(got) > 0 {
		t.Errorf("left: %v", got)
	}
}

func TestDeletionTakesWorkersThenControlPlaneThenInfrastructure(t *testing.T) {
	t.Parallel()
	for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		var atTheEnd atomic.Int32
		atTheEnd.Store(-1)
		var e *testenv.Env
		e, _ = setUp(t, func(c *server.Controllers) {
			simulated, _ := c.Drivers.MachineDriver("simulated")
			c.Drivers.AddMachineDriver(cloud{simulated,
				func(drivers.InfrastructureRequest) (drivers.InfrastructureResult, error) {
					return drivers.InfrastructureResult{}, nil
				},
				func() { left, _ := e.World.Machines(); atTheEnd.Store(int32(len(left))) },
			})
		})
		e.Apply("Cluster", "a", bare+strings.ReplaceAll(native, "simulated", "cloud"))
		e.Await("a", v1.ClusterReady, "")
		worker := e.Names("a-w")[0]
		e.Patch("Machine", worker, "spec: {lifecycleHooks: {preDrain: [{name: backup, owner: ops}]}}")
		e.Must(e.Resource("Cluster").Delete(t.Context(), "a", metav1.DeleteOptions{PropagationPolicy: &propagation}))
		e.Await("a", v1.ClusterDeleting, "its workers to be deleted: "+worker+" (waiting for the preDrain hook backup")
		e.Settle()
		e.Simulate("a", func(c *simulation.Cluster) {
			if len(c.Machines) != 2 || len(c.Drained) > 0 || atTheEnd.Load() != -1 {
				t.Errorf("%s: %d instances, drained: %v", propagation, len(c.Machines), c.Drained)
			}
		})
		e.Patch("Machine", worker, "spec: {lifecycleHooks: {preDrain: null}}")
		e.AwaitGone("Cluster", "a")
		if atTheEnd.Load() != 0 || len(e.SecretNames()) > 0 {
			t.Errorf("%s: %d instances outlived the infrastructure; Secrets: %v", propagation, atTheEnd.Load(), e.SecretNames())
		}
	}
}

func TestPausedStopsChangesAndDeletion(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", native)
	e.Await("a", v1.ClusterReady, "")
	calls := len(spy.changes())
	e.Apply("Cluster", "a", strings.Replace(native, "replicas: 2", "replicas: 1", 1)+"paused: true\nversion: v1.35.0")
	e.Await("a", v1.ClusterPaused, "paused")
	e.Delete("Machine", e.Names("a-w")[0])
	e.Delete("Cluster", "a")
	e.Await("a", v1.ClusterDeleting, "paused")
	if e.Settle(); len(spy.changes()) != calls || len(e.Instances()) != 3 {
		t.Fatalf("%d more calls, %d instances", len(spy.changes())-calls, len(e.Instances()))
	}
	e.Patch("Cluster", "a", "spec: {paused: false}")
	if e.AwaitGone("Cluster", "a"); len(e.Instances()) > 0 {
		t.Errorf("%d instances are left", len(e.Instances()))
	}
}

func TestAProtectedClusterSurvivesAPruneAndItsNamespace(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", native+"deletionProtection: true")
	e.Await("a", v1.ClusterReady, "")
	for kind, name := range map[string]string{"Cluster": "a", "Namespace": e.Namespace} {
		await.Nil(t, func() error {
			err := e.Resource(kind).Delete(t.Context(), name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "deletionProtection") {
				return fmt.Errorf("deleting the %s: %w", kind, err)
			}
			return nil
		})
	}

	// Where the policy does not hold, both end up terminating all the same.
	e.Stop()
	e.Patch("Cluster", "a", "spec: {deletionProtection: false}")
	e.Delete("Cluster", "a")
	await.Nil(t, func() error { return e.Resource("Namespace").Delete(t.Context(), e.Namespace, metav1.DeleteOptions{}) })
	await.Nil(t, func() error {
		secret, err := e.Resource("Secret").Get(t.Context(), "a-state", metav1.GetOptions{})
		if err != nil || secret.GetDeletionTimestamp() == nil || e.Machines("")[0].DeletionTimestamp == nil {
			return errors.Join(err, errors.New("the namespace is not being emptied"))
		}
		return nil
	})
	e.Patch("Cluster", "a", "spec: {deletionProtection: true}")
	e.Start()
	e.Await("a", v1.ClusterDeleting, "nothing is destroyed")
	if e.Settle(); len(e.Instances()) != 3 || len(spy.of("Remove")) > 0 || !slices.Equal(e.SecretNames(), []string{"a-kubeconfig", "a-state"}) {
		t.Fatalf("%d instances; Secrets: %v", len(e.Instances()), e.SecretNames())
	}
	e.Patch("Cluster", "a", "spec: {deletionProtection: false}")
	if e.AwaitGone("Namespace", e.Namespace); len(e.Instances()) > 0 {
		t.Errorf("%d instances are left", len(e.Instances()))
	}
}

func TestOrphaningAClusterTouchesNoNode(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", native+"deletionPolicy: Orphan")
	e.Await("a", v1.ClusterReady, "")
	before := fmt.Sprint(counts(e.Instances()))
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	if got := fmt.Sprint(counts(e.Instances())); got != before || len(spy.of("Remove")) > 0 || len(e.Names("")) > 0 {
		t.Errorf("instances were %s and are %s; Machines: %v", before, got, e.Names(""))
	}
	if got := e.SecretNames(); len(got) != 1 || !strings.HasPrefix(got[0], "a-orphaned-") {
		t.Errorf("Secrets: %v", got)
	}
}

func TestImportedAndLocalReportAndTouchNothing(t *testing.T) {
	t.Parallel()
	e, _ := setUp(t)
	kubeconfig, err := os.ReadFile(e.Kubeconfig)
	e.Must(err)
	withExec := strings.Replace(string(kubeconfig), "  user:\n", "  user:\n    exec: {command: id}\n", 2)
	e.PutSecret("theirs-kubeconfig", v1.SecretTypeKubeconfig, map[string]string{"value": withExec})
	e.Apply("Cluster", "theirs", "engine: {driver: imported, credentialSecret: theirs-kubeconfig}")
	e.Await("theirs", v1.ClusterFailed, "gets its credentials from a program")
	e.PutSecret("theirs-kubeconfig", v1.SecretTypeKubeconfig, map[string]string{"value": "\ufeff" + strings.ReplaceAll(string(kubeconfig), "\n", "\r\n")})
	e.Apply("Cluster", "self", "engine: {driver: local}")
	for _, name := range []string{"theirs", "self"} {
		if s := e.Await(name, v1.ClusterReady, "").Status; !strings.HasPrefix(s.Version, "v1.34.3") || s.APIEndpoint != e.API.Config.Host || s.CACert == "" {
			t.Errorf("%s: %+v", name, s)
		}
	}
	if slices.Contains(e.SecretNames(), "self-kubeconfig") {
		t.Error("the server's own credentials were handed out")
	}
	unreachable := strings.Replace(string(kubeconfig), e.API.Config.Host, "https://127.0.0.1:1", 1)
	e.PutSecret("theirs-kubeconfig", v1.SecretTypeKubeconfig, map[string]string{"value": unreachable})
	e.Await("theirs", v1.ClusterDegraded, "cannot see the cluster")
	for _, name := range []string{"theirs", "self"} {
		e.Delete("Cluster", name)
		e.AwaitGone("Cluster", name)
	}
	if got := e.SecretNames(); !slices.Equal(got, []string{"theirs-kubeconfig"}) {
		t.Errorf("Secrets: %v", got)
	}
}
