package native

import (
	"context"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/drivers/native/model"
)

// phase is one named part of a step.
type phase struct {
	name string
	// when, if set, says whether the phase has work. It is asked when the phase's turn comes.
	when func(*step) bool
	run  action
	// plan, if set, stands in for run in a plan. It uses the same decisions, and changes nothing outside the copy of the state.
	plan action
}

// action does a phase's work. earlier is the merged outcome of the phases before it.
type action func(ctx context.Context, s *step, earlier model.Outcome) (model.Outcome, error)

func running(p phase) action  { return p.run }
func planning(p phase) action { return p.plan }

// walk takes the running or the planning action of each phase in order, until one fails or ends the step.
func walk(ctx context.Context, s *step, list []phase, actionOf func(phase) action) (model.Outcome, error) {
	var all model.Outcome
	for _, p := range list {
		act := actionOf(p)
		if act == nil || p.when != nil && !p.when(s) {
			continue
		}
		out, err := act(ctx, s, all)
		all.Merge(out)
		if err != nil || out.EndStep {
			logrus.Tracef("cluster %s: the engine's step ends in the phase %q", s.cluster.Request.Cluster, p.name)
			return all, err
		}
	}
	return all, nil
}

// storeFirst groups decisions that must be stored before any node learns of them. If they change the state, the step ends there.
func storeFirst(name string, decisions ...phase) phase {
	run := func(ctx context.Context, s *step, _ model.Outcome) (model.Outcome, error) {
		before := model.Digest(s.cluster.State)
		out, err := walk(ctx, s, decisions, running)
		if err == nil && model.Digest(s.cluster.State) != before {
			out.WaitInstead(model.AtOnce, "its state to be stored")
			out.EndStep = true
		}
		return out, err
	}
	plan := func(ctx context.Context, s *step, _ model.Outcome) (model.Outcome, error) {
		return walk(ctx, s, decisions, planning)
	}
	return phase{name: name, run: run, plan: plan}
}

// The functions below make actions of work that needs only the cluster.

// set is for work that only changes the state.
func set(work func(*model.Cluster)) action {
	return func(_ context.Context, s *step, _ model.Outcome) (model.Outcome, error) {
		work(s.cluster)
		return model.Outcome{}, nil
	}
}

// try is for work that may also fail.
func try(work func(*model.Cluster) error) action {
	return func(_ context.Context, s *step, _ model.Outcome) (model.Outcome, error) {
		return model.Outcome{}, work(s.cluster)
	}
}

// report is for work that has an outcome, and cannot fail.
func report(work func(*model.Cluster) model.Outcome) action {
	return func(_ context.Context, s *step, _ model.Outcome) (model.Outcome, error) {
		return work(s.cluster), nil
	}
}
