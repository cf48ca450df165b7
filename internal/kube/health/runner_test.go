package health

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// scripted is a cluster whose probes end when the test sends their finding.
type scripted struct {
	Cluster
	findings chan Finding
	probes   int
}

func (s *scripted) Probe(ctx context.Context, _ Request) Report {
	s.probes++
	select {
	case finding := <-s.findings:
		return Report{DNS: finding}
	case <-ctx.Done():
		return Report{DNS: failed("cut off")}
	}
}

func (s *scripted) answer(findings ...Finding) {
	for _, finding := range findings {
		s.findings <- finding
	}
	synctest.Wait()
}

func withRunner(t *testing.T, test func(t *testing.T, r *Runner, cluster *scripted, observe func(processes string))) {
	synctest.Test(t, func(t *testing.T) {
		r, cluster := NewRunner(nil), &scripted{findings: make(chan Finding)}
		defer r.Close()
		test(t, r, cluster, func(processes string) {
			r.Monitor(t.Context(), time.Now(), processes, cluster, Request{Checks: []Check{DNS}})
			synctest.Wait()
		})
	})
}

func TestOnlyRepeatedFailuresAreReportedAndOnePassEndsThem(t *testing.T) {
	withRunner(t, func(t *testing.T, r *Runner, cluster *scripted, observe func(string)) {
		observe("")
		cluster.answer(failed("slow"), failed("slow"))
		if failing := r.Failing(DNS); len(failing) > 0 {
			t.Errorf("two slow probes are reported: %v", failing)
		}
		cluster.answer(failed("down"))
		if failing := r.Failing(DNS); len(failing) != 1 || failing[0].Detail != "down" {
			t.Errorf("three failures give %v", failing)
		}
		observe("")
		cluster.answer(unknown("no answer"))
		if len(r.Failing(DNS)) == 0 {
			t.Error("a probe that cannot tell counts as a recovery")
		}
		observe("")
		cluster.answer(passed())
		if failing := r.Failing(DNS); len(failing) > 0 {
			t.Errorf("a pass leaves %v", failing)
		}
	})
}

func TestAnIdleClusterIsProbedRarelyAndAtOnceAfterARestart(t *testing.T) {
	withRunner(t, func(t *testing.T, _ *Runner, cluster *scripted, observe func(string)) {
		observe("1")
		cluster.answer(passed())
		time.Sleep(monitorEvery - time.Second)
		if observe("1"); cluster.probes != 1 {
			t.Errorf("%d probes before the second is due", cluster.probes)
		}
		observe("2")
		cluster.answer(passed())
		time.Sleep(2 * monitorEvery)
		if observe("2"); cluster.probes != 3 {
			t.Errorf("%d probes, want one after the restart and one when it is due", cluster.probes)
		}
	})
}

func TestAStepGetsItsOwnProbeAndNoRoutineProbeComesBetween(t *testing.T) {
	withRunner(t, func(t *testing.T, r *Runner, cluster *scripted, observe func(string)) {
		observe("1")
		if report, done := r.Run(t.Context(), "step", cluster, Request{}); done {
			t.Fatalf("the step has taken the routine probe's report: %v", report)
		}
		cluster.answer(passed())
		observe("2")
		if report, done := r.Run(t.Context(), "step", cluster, Request{}); !done || report[DNS].Outcome != Passed || cluster.probes != 2 {
			t.Errorf("after %d probes the step gets %v", cluster.probes, report)
		}
	})
}
