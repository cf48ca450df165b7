// Package crash makes the server crash, fail and lose replies at every point of a cluster's lifecycle. It runs the real controllers and the
// native engine against a real API server, on simulated machines.
package crash

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

// sampled is how many cases of each scenario run, unless all tests are requested.
const sampled = 3

func TestMain(m *testing.M) { testenv.Main(m) }

type shape struct {
	controlPlanes, workers int
	instanceType           string
}

func (s shape) spec() string {
	return fmt.Sprintf("{controlPlane: {replicas: %d, machine: {driver: simulated}}, "+
		"pools: [{name: w, replicas: %d, machine: {driver: simulated, config: {instanceType: %s}}}]}", s.controlPlanes, s.workers, s.instanceType)
}

// A scenario takes a cluster from one shape to another. The zero shape is no cluster.
type scenario struct {
	name     string
	from, to shape
	// made is the total number of instances that the scenario creates. replace deletes a control plane machine.
	made    int
	replace bool
}

var scenarios = []scenario{
	{name: "create", to: shape{1, 2, "a"}, made: 3},
	{name: "scale up", from: shape{1, 1, "a"}, to: shape{1, 2, "a"}, made: 3},
	{name: "scale down", from: shape{1, 2, "a"}, to: shape{1, 1, "a"}, made: 3},
	{name: "roll", from: shape{1, 1, "a"}, to: shape{1, 1, "b"}, made: 3},
	{name: "replace a control-plane machine", from: shape{3, 0, "a"}, to: shape{3, 0, "a"}, made: 4, replace: true},
	{name: "delete", from: shape{1, 1, "a"}},
}

// trial is one test case.
type trial struct {
	*testenv.Env
	script   *script
	observer observer

	life  *life
	ended chan error
}

func (r *trial) start() {
	ctx, stop := context.WithCancel(context.Background())
	l, config := &life{script: r.script, stop: stop}, rest.CopyConfig(r.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{r.observer.Transport(next), l} })
	api, err := client.New(config)
	r.Must(err)
	cache, err := release.NewCache(string(r.Home()) + "/cache")
	r.Must(err)
	c, err := server.Assemble(ctx, server.Options{Client: api, Namespace: r.Namespace, Home: r.Home(), Cache: cache, Agent: r.Agent, Clock: r.Clock()})
	r.Must(err)
	r.World = simulated.WorldOf(c.Drivers)
	r.Must(r.observer.Observe(c))
	native, _ := c.Drivers.Engine("native")
	driver, _ := c.Drivers.MachineDriver("simulated")
	c.Drivers.AddEngine(engine{native.(nativeEngine), l})
	c.Drivers.AddMachineDriver(machines{driver.(simulatedDriver), l})
	r.Server, r.life, r.ended = c, l, make(chan error, 1)
	go func(ended chan error) { ended <- c.Run(ctx) }(r.ended)
}

func (r *trial) stop() {
	r.life.dead.Store(true)
	r.life.stop()
	if err := <-r.ended; err != nil {
		r.T.Log("the server has ended:", err)
	}
}

// revive restarts the server if it has died.
func (r *trial) revive() {
	if r.life.dead.Load() {
		r.stop()
		r.start()
	}
}

// converge restarts the server whenever it dies, and skips the backoff that follows a failure.
func (r *trial) converge(want shape, gone string) {
	steps, quietSince := 0, time.Now()
	await.NilWithin(r.T, 3*time.Minute, func() error {
		r.revive()
		r.script.mu.Lock()
		if r.script.steps != steps {
			steps, quietSince = r.script.steps, time.Now()
		}
		fired := r.script.fired
		r.script.mu.Unlock()
		// After five minutes, a machine that is slow to join would be remediated.
		if fired && r.Server.Working() && time.Since(quietSince) > time.Second && time.Until(r.Now()) < 4*time.Minute {
			r.SetClock(r.Now().Add(31 * time.Second))
			r.Server.Clusters.Enqueue(r.Namespace, "a")
			quietSince = time.Now()
		}
		return r.reached(want, gone)
	})
}

func (r *trial) reached(want shape, gone string) error {
	cluster, err := r.API.Clusters(r.Namespace).Get(r.T.Context(), "a", metav1.GetOptions{})
	if apierrors.IsNotFound(err) && want == (shape{}) {
		return nil
	} else if err != nil {
		return err
	}
	if cluster.Status.Phase != v1.ClusterReady || cluster.Status.ObservedGeneration != cluster.Generation || want == (shape{}) {
		return fmt.Errorf("the cluster is %s: %s", cluster.Status.Phase, cluster.Status.Message)
	}
	all := r.Machines("a-")
	if len(all) != want.controlPlanes+want.workers || slices.ContainsFunc(all, func(m v1.Machine) bool {
		return m.Name == gone || m.Status.Phase != v1.MachineRunning ||
			m.Spec.HasRole(v1.RoleWorker) && m.Labels["node.kubernetes.io/instance-type"] != want.instanceType
	}) {
		return fmt.Errorf("the machines are %v", r.Names("a-"))
	}
	return nil
}

// run plays a scenario with one fault, and returns its script.
func (s scenario) run(t *testing.T, f fault) *script {
	w := &witness{authorities: map[string]string{}, deleting: s.to == shape{}}
	r := &trial{Env: testenv.Namespace(t), script: &script{fault: f, counts: map[string]int{}}, observer: w}
	r.start()
	defer r.stop()
	if s.from != (shape{}) {
		r.Apply("Cluster", "a", s.from.spec())
		r.converge(s.from, "")
	}
	r.script.arm()
	var gone string
	switch {
	case s.replace:
		gone = r.Names("a-control-plane")[0]
		r.Delete("Machine", gone)
	case s.to == shape{}:
		r.Delete("Cluster", "a")
	default:
		r.Apply("Cluster", "a", s.to.spec())
	}
	r.converge(s.to, gone)
	r.verify(s, w)
	return r.script
}

func (r *trial) verify(s scenario, w *witness) {
	t := r.T
	var instances, wanted []string
	for _, m := range r.Instances() {
		instances = append(instances, m.Ref.Name+"/"+m.Ref.ID)
	}
	for _, m := range r.Machines("") {
		wanted = append(wanted, m.Name+"/"+m.Annotations[v1.AnnotationID])
	}
	if slices.Sort(instances); !slices.Equal(instances, wanted) {
		t.Errorf("the instances are %v, and the Machines %v", instances, wanted)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, harm := range w.harms {
		t.Error(harm)
	}
	if s.to == (shape{}) {
		if left := append(r.SecretNames(), wanted...); len(left) > 0 {
			t.Errorf("%v are left", left)
		}
		return
	}
	cluster := r.Cluster("a")
	r.Must(r.World.View(driverargs.Ref(cluster), func(c *simulation.Cluster) error {
		if c.Made != s.made || c.Etcd.Foundings != 1 || c.Etcd.Harms != 0 || len(c.Etcd.Members) != s.to.controlPlanes || len(c.Nodes) != len(wanted) {
			t.Errorf("%d instances were made, not %d; there are %d Nodes, and etcd is %+v", c.Made, s.made, len(c.Nodes), c.Etcd)
		}
		return nil
	}))
	secret, err := r.API.Kube.CoreV1().Secrets(r.Namespace).Get(t.Context(), v1.KubeconfigSecretName("a"), metav1.GetOptions{})
	r.Must(err)
	if !strings.Contains(fmt.Sprint(w.authorities), cluster.Status.CACert) ||
		!strings.Contains(string(secret.Data[v1.KubeconfigKey]), base64.StdEncoding.EncodeToString([]byte(cluster.Status.CACert))) {
		t.Error("the kubeconfig's authority is not that of the nodes")
	}
}

// player plays a scenario with one fault, and returns its script.
type player func(*testing.T, fault) *script

// mustFire runs a case until its fault has fired. The number of polls and writes differs between runs, so a fault whose point is not
// reached moves to the nearest point that was. A fault that never fires fails the test.
func mustFire(t *testing.T, play player, f fault) (moved bool) {
	const attempts = 5
	for attempt := range attempts {
		script := play(t, f)
		if script.hasFired() {
			return attempt > 0
		}
		f.point = script.nearest()
		t.Logf("the point was not reached; trying to %s", f)
	}
	t.Errorf("the fault has not fired in %d runs", attempts)
	return true
}

// tally counts a test's cases, and those whose fault had to move to another point.
type tally struct{ cases, moved atomic.Int64 }

// newTally reports its figures as the test's attributes, which the benchmarks read.
func newTally(t *testing.T) *tally {
	counts := &tally{}
	t.Cleanup(func() {
		t.Attr("cases", fmt.Sprint(counts.cases.Load()))
		t.Attr("casesThatMissedTheirPoint", fmt.Sprint(counts.moved.Load()))
	})
	return counts
}

func (c *tally) playCase(t *testing.T, name string, play player, f fault) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		c.cases.Add(1)
		if mustFire(t, play, f) {
			c.moved.Add(1)
		}
	})
}

func runsAll() bool { return os.Getenv("SLIPWAY_TEST_ALL") != "" }

// playMatrix lists a scenario's points in a run without faults. It then injects each failure at each point, or a seeded sample of those
// cases.
func (c *tally) playMatrix(t *testing.T, play player, seed, sample int) {
	var matrix []fault
	for _, p := range play(t, fault{}).passed {
		for _, m := range mishaps {
			matrix = append(matrix, fault{m, p})
		}
	}
	if len(matrix) == 0 {
		t.Fatal("the scenario has no points")
	}
	slices.SortFunc(matrix, func(a, b fault) int { return strings.Compare(a.String(), b.String()) })
	if !runsAll() {
		rand.New(rand.NewPCG(1, uint64(seed))).Shuffle(len(matrix), func(a, b int) { matrix[a], matrix[b] = matrix[b], matrix[a] })
		matrix = matrix[:sample]
	}
	for _, f := range matrix {
		c.playCase(t, f.String(), play, f)
	}
}

func TestEveryFaultAtEveryPointConverges(t *testing.T) {
	counts := newTally(t)
	for i, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { counts.playMatrix(t, s.run, i, sampled) })
	}
}
