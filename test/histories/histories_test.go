// Package histories runs seeded scenarios of two faults through the real controllers and the native engine, on simulated machines and an
// in-memory API server. Time is simulated too, so waiting for an hour costs only a few reconciles.
package histories

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/drivers/docker"
	"slipway.dev/slipway/internal/drivers/local"
	"slipway.dev/slipway/internal/drivers/sandbox"
	"slipway.dev/slipway/internal/sys/logging"
	"slipway.dev/slipway/test/support/history"
)

var (
	firstSeed = flag.Int("first-seed", 0, "the seed of the first history")
	count     = flag.Int("histories", 0, "how many histories to play, if not the default")
	journal   = flag.Bool("journal", false, "print the journal of a history that passes too")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	logrus.SetOutput(io.Discard)
	logging.Route(logrus.DebugLevel)
	// The check for stray instances would make these drivers inspect the real machine.
	if err := os.Setenv(builtin.DisabledVariable, strings.Join([]string{docker.Name, local.Name, sandbox.Name}, ",")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func historiesToPlay() int {
	switch {
	case *count > 0:
		return *count
	case os.Getenv("SLIPWAY_TEST_ALL") != "":
		return 3000
	}
	return 2 * history.Pairs
}

func TestAnyTwoFaultsConvergeWithoutHarm(t *testing.T) {
	s := newSimulation(t)
	var played, helped, steps int
	for seed := *firstSeed; seed < *firstSeed+historiesToPlay(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			played++
			progress := s.mustConverge(t, history.Generate(seed), seed)
			steps += progress.Steps
			if progress.Helped {
				helped++
			}
			if progress.Exception != "" {
				t.Logf("the operator had to help: %s", progress.Exception)
			}
		})
	}
	t.Logf("%d histories took %d steps; in %d the faults destroyed the quorum", played, steps, helped)
}

func TestARefreshConvergesWithoutHarmAfterEachPairOfFaults(t *testing.T) {
	s := newSimulation(t)
	for seed := range history.Pairs {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { s.mustConverge(t, history.GenerateRefresh(seed), seed) })
	}
}
