package crash

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/history"
	"slipway.dev/slipway/test/support/memapi"
	"slipway.dev/slipway/test/support/testenv"
)

// The API server stamps objects with the real time, so once the controllers' clock is ahead, a new machine looks old.
var noJoinTimeout = &v1.HealthCheck{JoinTimeout: &metav1.Duration{Duration: 1000 * time.Hour}}

const (
	// helpAfter is how long, on the controllers' clock, etcd can be without a quorum before the operator intervenes.
	helpAfter = 6 * time.Minute
	// When the server has changed nothing for idleFor, its clock skips ahead by skip.
	idleFor = 200 * time.Millisecond
	skip    = 2 * time.Minute
)

func enqueueAll[T lifecycle.Object](kind *lifecycle.Kind[T]) {
	for _, object := range kind.List() {
		kind.Enqueue(object.GetNamespace(), object.GetName())
	}
}

// idleSkipper moves the controllers' clock past their timeouts and delays.
type idleSkipper struct {
	trial *trial
	steps int
	since time.Time
	// reconciled reports whether the provisioner has reconciled since the last skip or step.
	reconciled func() bool
	life       *life
}

func (s *idleSkipper) poll(steps int) {
	r := s.trial
	if !r.Server.Working() {
		return
	}
	changed := steps != s.steps || s.life != r.life
	idle := !changed && time.Since(s.since) > idleFor && s.reconciled()
	if idle {
		r.SetClock(r.Now().Add(skip))
		enqueueAll(r.Server.Machines)
		enqueueAll(r.Server.ControlPlanes)
		enqueueAll(r.Server.MachineDeployments)
	}
	if changed || idle {
		s.steps, s.life, s.since = steps, r.life, time.Now()
		s.reconciled = r.Server.Clusters.Revisit(r.Namespace, history.Name)
	}
}

// namespaceForHistory uses the real API server for the sample. The thousands of cases of the whole matrix would take it an hour,
// so each of those gets an API server in memory.
func namespaceForHistory(t *testing.T) *testenv.Env {
	if !runsAll() {
		return testenv.Namespace(t)
	}
	api, err := client.New(memapi.New().Config())
	if err != nil {
		t.Fatal(err)
	}
	return testenv.NamespaceIn(t, api)
}

// playHistory returns a player for a history. The history itself checks the safety invariants and the outcome.
func playHistory(h history.History) player {
	return func(t *testing.T, f fault) *script {
		e := namespaceForHistory(t)
		cluster := history.Cluster{API: e.API, Namespace: e.Namespace, Clock: e.Clock(), HealthCheck: noJoinTimeout}
		run := history.NewRun(h, cluster, helpAfter)
		r := &trial{Env: e, script: &script{fault: f, counts: map[string]int{}}, observer: run}
		r.start()
		defer r.stop()
		upgraded := h.Activity == history.RestoreBeforeUpgrade
		r.Must(cluster.Prepare(t.Context(), h.Shape, upgraded, func(try func() error) { await.Nil(t, try) }))
		if h.Activity == history.Refresh {
			r.stop()
			r.Agent = history.NewAgent
			r.start()
			await.Nil(t, func() error { return cluster.Outdated(t.Context()) })
		}

		r.script.arm()
		r.Must(run.Start(t.Context()))
		defer func() {
			if t.Failed() {
				t.Log(run.Report(t.Context()))
			}
		}()
		skipper := &idleSkipper{trial: r}
		await.NilWithin(t, 3*time.Minute, func() error {
			r.revive()
			skipper.poll(run.Progress().Steps)
			unfinished := run.Poll(t.Context())
			r.Must(run.Harms())
			return unfinished
		})
		return r.script
	}
}

func TestUpgradesRestoresRotationsAndRefreshesSurviveEveryFaultAtEveryPoint(t *testing.T) {
	counts := newTally(t)
	for i, activity := range []history.Activity{history.Upgrade, history.Restore, history.Rotate, history.Refresh} {
		h := history.History{Shape: history.Shape{ControlPlane: 1}, Activity: activity}
		t.Run(string(activity), func(t *testing.T) {
			t.Parallel()
			counts.playMatrix(t, playHistory(h), i, 1)
		})
	}
}

// pairOf returns a history of two faults, of the given kinds, in a cluster with three members.
func pairOf(random *rand.Rand, first, second history.Kind) history.History {
	h := history.History{Shape: history.Shape{ControlPlane: 3}, Activity: history.Idle}
	for _, kind := range []history.Kind{first, second} {
		variant := kind.Variants[random.IntN(len(kind.Variants))]
		h.Faults = append(h.Faults, history.Fault{Variant: variant, Victim: random.IntN(3)})
	}
	return h
}

// Each pair of different kinds is run with one server failure as a third fault. When all tests are requested, each pair gets many server
// failures, and each kind is also paired with itself.
func TestEveryPairOfFaultsConvergesAlsoIfTheServerFails(t *testing.T) {
	counts, cases := newTally(t), 1
	if runsAll() {
		cases = 20
	}
	// Nearly every pair takes the server more steps than this.
	const points = 40
	random := rand.New(rand.NewPCG(1, 0))
	for i, first := range history.Kinds {
		partners := history.Kinds[i+1:]
		if runsAll() {
			partners = history.Kinds[i:]
		}
		for _, second := range partners {
			for range cases {
				h := pairOf(random, first, second)
				f := fault{mishaps[random.IntN(len(mishaps))], point{anything, 1 + random.IntN(points)}}
				counts.playCase(t, fmt.Sprintf("%s and %s/%s", first.Name, second.Name, f), playHistory(h), f)
			}
		}
	}
}
