package histories

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/history"
	"slipway.dev/slipway/test/support/memapi"
)

const (
	namespace = "test"
	oldAgent  = "first"
)

// racingEvery shares no factor with the numbers of faults and activities, so all of them get histories in which the controllers race.
const racingEvery = 7

// These durations are in simulated time.
const (
	// helpAfter is longer than the remediation timeout of five minutes, so that Slipway has already done whatever it would do without a
	// quorum.
	helpAfter = 12 * time.Minute
	// deadline is how long a cluster has to converge after the last fault or operator action.
	deadline  = time.Hour
	pollEvery = 20 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func operatorOf(t *testing.T, api *memapi.Server) history.Cluster {
	c, err := client.New(api.Config())
	must(t, err)
	return history.Cluster{API: c, Namespace: namespace, Clock: clock.RealClock{}}
}

// startServer runs the controllers until the test ends. run is nil if nothing observes them.
func startServer(t *testing.T, config *rest.Config, dir home.Dir, agent string, run *history.Run) {
	api, err := client.New(config)
	must(t, err)
	cache, err := release.NewCache(filepath.Join(string(dir), "cache"))
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	t.Cleanup(stop)
	controllers, err := server.Assemble(ctx, server.Options{Client: api, Namespace: namespace, Home: dir, Cache: cache, Agent: agent, Clock: clock.RealClock{}})
	must(t, err)
	if run != nil {
		must(t, run.Observe(controllers))
	}
	go func() { ended <- controllers.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		must(t, <-ended)
		// A synctest bubble must not end while a goroutine is asleep.
		time.Sleep(24 * time.Hour)
	})
	select {
	case <-controllers.Synced():
	case <-time.After(time.Minute):
		t.Fatal("the controllers' caches have not synced")
	}
	synctest.Wait()
}

// preparedCluster is a saved Ready cluster. Each history starts from a copy, so that it does not have to create the cluster.
type preparedCluster struct {
	api  *memapi.Server
	home home.Dir
	time time.Time
}

// simulation plays histories, one at a time.
type simulation struct {
	dir      string
	prepared map[history.Shape]preparedCluster
}

func newSimulation(t *testing.T) *simulation {
	return &simulation{dir: t.TempDir(), prepared: map[history.Shape]preparedCluster{}}
}

func (s *simulation) prepare(t *testing.T, shape history.Shape) preparedCluster {
	if prepared, ok := s.prepared[shape]; ok {
		return prepared
	}
	prepared := preparedCluster{api: memapi.New(), home: home.Dir(filepath.Join(s.dir, shape.String()))}
	synctest.Test(t, func(t *testing.T) {
		rand.Seed(0)
		operator := operatorOf(t, prepared.api)
		_, err := operator.API.Kube.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
		must(t, err)
		startServer(t, prepared.api.Config(), prepared.home, oldAgent, nil)
		must(t, operator.Prepare(t.Context(), shape, true, func(try func() error) { await.NilWithin(t, deadline, try) }))
		// The snapshots are copied to the other members meanwhile.
		time.Sleep(5 * time.Minute)
		prepared.time = time.Now()
	})
	s.prepared[shape] = prepared
	return prepared
}

// outcome is the result of a history.
type outcome struct {
	history.Progress
	// err is the harm that was done, or what kept the cluster from converging.
	err    error
	report string
}

// mustConverge plays a history, and fails the test unless it converges with no harm.
func (s *simulation) mustConverge(t *testing.T, h history.History, seed int) history.Progress {
	result := s.play(t, h, seed)
	if result.err != nil {
		t.Errorf("seed %d: %v\n%s", seed, result.err, result.report)
	} else if *journal {
		t.Log(result.report)
	}
	return result.Progress
}

// play runs a history to its end. The seed chooses the names of new machines.
func (s *simulation) play(t *testing.T, h history.History, seed int) (result outcome) {
	prepared := s.prepare(t, h.Shape)
	dir := home.Dir(t.TempDir())
	must(t, os.CopyFS(dir.Simulated(), os.DirFS(prepared.home.Simulated())))
	synctest.Test(t, func(t *testing.T) {
		rand.Seed(int64(seed) + 1)
		time.Sleep(time.Until(prepared.time))
		api := prepared.api.Clone()
		operator := operatorOf(t, api)
		run := history.NewRun(h, operator, helpAfter)
		config := api.Config()
		delayed := delayedReconciles{next: api, run: run, least: 5 * time.Millisecond}
		if seed%racingEvery == 0 {
			delayed.least = 0
		}
		config.Transport = run.Transport(delayed)
		if h.Activity == history.Refresh {
			startServer(t, config, dir, history.NewAgent, run)
			await.NilWithin(t, deadline, func() error { return operator.Outdated(t.Context()) })
		} else {
			startServer(t, config, dir, oldAgent, run)
		}
		must(t, run.Start(t.Context()))
		result.err = converge(t.Context(), run)
		result.Progress, result.report = run.Progress(), run.Report(t.Context())
	})
	return result
}

func converge(ctx context.Context, run *history.Run) error {
	for {
		time.Sleep(pollEvery)
		synctest.Wait()
		unfinished := run.Poll(ctx)
		if err := run.Harms(); err != nil {
			return err
		}
		if unfinished == nil || time.Since(run.Progress().LastEvent) > deadline {
			return unfinished
		}
	}
}

// delayedReconciles delays the start of each of the provisioner's reconciles, which account for most of a history's cost.
type delayedReconciles struct {
	next http.RoundTripper
	run  *history.Run
	// least is the minimum delay. It lets the other controllers finish first, so that one reconcile sees all their changes. If it is zero,
	// they race.
	least time.Duration
}

func (d delayedReconciles) RoundTrip(request *http.Request) (*http.Response, error) {
	if history.BeginsReconcile(request) {
		d.waitWhileIdle()
		time.Sleep(d.least)
	}
	return d.next.RoundTrip(request)
}

// waitWhileIdle backs off while the server changes nothing, because the engine would otherwise poll five times a second throughout a
// five-minute wait. A fault, or another controller's step, ends the wait.
func (d delayedReconciles) waitWhileIdle() {
	const busy, longest = 150 * time.Millisecond, time.Minute
	before := d.run.Progress()
	idle := time.Since(before.LastStep)
	if before.LastStep.IsZero() || idle < busy {
		return
	}
	for end := time.Now().Add(min(8*idle, longest)); time.Now().Before(end) && d.run.Progress() == before; {
		time.Sleep(time.Second)
	}
}
