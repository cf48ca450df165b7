// Package consent shows the plan of a change, asks for confirmation where that is needed, and commits the change.
package consent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/preview"
)

// ConfirmUnchanged is Confirm for a question about one object. It fails if someone edits or replaces the object before the answer.
func ConfirmUnchanged(ctx context.Context, ui *console.Console, yes bool, to *target.Target, kind, name, question string) error {
	if yes {
		return nil
	}
	seen, err := service.Resource(to.Client, kind, to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := ui.Confirm(ctx, false, question); err != nil {
		return err
	}
	if err := to.Service().Resources().Unchanged(ctx, seen); err != nil {
		return fmt.Errorf("%w\nnothing was changed; run the command again", err)
	}
	return nil
}

// Commit makes a proposed change. A person is asked if it is disruptive or takes fields from another manager,
// and it is then made only if its plan is still the one that they saw. With no terminal, a destructive one needs --yes.
func Commit(ctx context.Context, ui *console.Console, p *service.Proposal) (service.Result, error) {
	if ui.Attended() && !ui.Yes {
		p.IncludeCharts()
	}
	plan, err := p.Review(ctx)
	if err != nil {
		return service.Result{}, fmt.Errorf("%w\nnothing was changed", err)
	}
	attended := ui.Attended()
	ask := attended && !ui.Yes && (plan.Disruptive || len(plan.Takeovers) > 0)
	switch {
	case attended && (plan.Disruptive || !createsOnly(plan)):
		ShowChanges(ui.Stderr, plan.Changes)
	case plan.Disruptive:
		ShowChanges(ui.Stderr, withoutFields(plan.Changes))
	}
	ShowRemarks(ui, plan)
	accept := func(now service.Plan) error {
		if ui.Yes || !now.Destructive {
			return nil
		}
		// It was harmless, until someone else made an edit.
		if err := now.Matches(plan.ID); err != nil && attended {
			return err
		}
		return exit.Usage(fmt.Errorf("this change %s\n%w", danger(now), console.ErrNeedsYes))
	}
	if ask {
		if err := ui.Confirm(ctx, false, "Go on?"); err != nil {
			return service.Result{}, err
		}
		if p, err = p.Again(ctx); err != nil {
			return service.Result{}, err
		}
		accept = func(now service.Plan) error { return now.Matches(plan.ID) }
	}
	result, err := p.Commit(ctx, accept)
	if changed, ok := errors.AsType[service.PlanChangedError](err); ok {
		ui.Tell("Someone else has made a change in the meantime. The plan is now:")
		ShowChanges(ui.Stderr, changed.Plan.Changes)
		ShowRemarks(ui, changed.Plan)
		err = fmt.Errorf("%w, and run the command again", err)
	}
	return result, err
}

// withoutFields keeps what a spec holds inline, such as a file's content or a chart's values, out of a pipeline's log.
func withoutFields(changes []preview.Change) []preview.Change {
	changes = slices.Clone(changes)
	for i := range changes {
		changes[i].Fields = nil
		changes[i].Charts = chartsWithoutFields(changes[i].Charts)
	}
	return changes
}

func chartsWithoutFields(charts []preview.ChartChange) []preview.ChartChange {
	charts = slices.Clone(charts)
	for i := range charts {
		charts[i].Objects = slices.Clone(charts[i].Objects)
		for j := range charts[i].Objects {
			charts[i].Objects[j].Fields = nil
		}
	}
	return charts
}

func createsOnly(plan service.Plan) bool {
	for _, change := range plan.Changes {
		if !change.New {
			return false
		}
	}
	return true
}

func danger(plan service.Plan) string {
	if plan.Problem != "" {
		return "has no complete plan, so it may destroy something"
	}
	return "destroys something or cannot be undone"
}

// ShowRemarks prints a plan's warnings and notes.
func ShowRemarks(ui *console.Console, plan service.Plan) {
	for _, takeover := range plan.Takeovers {
		ui.Tell("Warning: %s", takeover.String())
	}
	for _, note := range plan.Notes {
		ui.Tell("%s", note)
	}
	if plan.Problem != "" {
		ui.Tell("No actions can be shown for %s", plan.Problem)
	}
}
