package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/preview"
)

var errNeedsYes = errors.New("nothing was changed, since there is no terminal to ask on; add --yes to confirm")

func (a *app) yesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "confirm without being asked; required for anything destructive when there is no terminal")
}

// person returns where answers come from, or nil if nobody is there. Standard input may be taken by a file.
func (a *app) person() io.Reader {
	if _, attended := a.terminal(); attended {
		return a.stdin
	}
	if screen, ok := a.stderr.(*os.File); ok && term.IsTerminal(int(screen.Fd())) {
		if keyboard, err := os.Open("/dev/tty"); err == nil {
			return keyboard
		}
	}
	return nil
}

// confirm asks before something destructive, unless yes is true. With no terminal it fails with exit status 2.
// A piped answer does not count: whoever wrote it has not seen the question.
func (a *app) confirm(ctx context.Context, yes bool, question string) error {
	if yes {
		return nil
	}
	person := a.person()
	if person == nil {
		return exit.Usage(fmt.Errorf("%s\n%w", question, errNeedsYes))
	}
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", output.Line(question))
	answers := make(chan string, 1)
	go func() {
		var answer string
		_, _ = fmt.Fscanln(person, &answer)
		answers <- strings.ToLower(answer)
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}

// confirmUnchanged is confirm for a question about one object. It fails if someone edits or replaces the object before the answer.
func (a *app) confirmUnchanged(ctx context.Context, yes bool, to *target.Target, kind, name, question string) error {
	if yes {
		return nil
	}
	seen, err := service.Resource(to.Client, kind, to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := a.confirm(ctx, false, question); err != nil {
		return err
	}
	if err := serviceOf(to).Unchanged(ctx, seen); err != nil {
		return fmt.Errorf("%w\nnothing was changed; run the command again", err)
	}
	return nil
}

// commit makes a proposed change. A person is asked if it is disruptive or takes fields from another manager,
// and it is then made only if its plan is still the one that they saw. With no terminal, a destructive one needs --yes.
func (a *app) commit(ctx context.Context, p *service.Proposal) (service.Result, error) {
	plan, err := p.Review(ctx)
	if err != nil {
		return service.Result{}, fmt.Errorf("%w\nnothing was changed", err)
	}
	attended := a.person() != nil
	ask := attended && !a.yes && (plan.Disruptive || len(plan.Takeovers) > 0)
	switch {
	case attended && (plan.Disruptive || !createsOnly(plan)):
		showChanges(a.stderr, plan.Changes)
	case plan.Disruptive:
		showChanges(a.stderr, withoutFields(plan.Changes))
	}
	a.remark(plan)
	accept := func(now service.Plan) error {
		if a.yes || !now.Destructive {
			return nil
		}
		// It was harmless, until someone else made an edit.
		if err := now.Matches(plan.ID); err != nil && attended {
			return err
		}
		return exit.Usage(fmt.Errorf("this change %s\n%w", danger(now), errNeedsYes))
	}
	if ask {
		if err := a.confirm(ctx, false, "Go on?"); err != nil {
			return service.Result{}, err
		}
		if p, err = p.Again(ctx); err != nil {
			return service.Result{}, err
		}
		accept = func(now service.Plan) error { return now.Matches(plan.ID) }
	}
	result, err := p.Commit(ctx, accept)
	if changed, ok := errors.AsType[service.PlanChangedError](err); ok {
		a.tell("Someone else has made a change in the meantime. The plan is now:")
		showChanges(a.stderr, changed.Plan.Changes)
		a.remark(changed.Plan)
		err = fmt.Errorf("%w, and run the command again", err)
	}
	return result, err
}

// withoutFields keeps what a spec holds inline, such as a file's content, out of a pipeline's log.
func withoutFields(changes []preview.Change) []preview.Change {
	changes = slices.Clone(changes)
	for i := range changes {
		changes[i].Fields = nil
	}
	return changes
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

// remark prints what a plan has to say beside its changes.
func (a *app) remark(plan service.Plan) {
	for _, takeover := range plan.Takeovers {
		a.tell("Warning: %s", takeover.String())
	}
	for _, note := range plan.Notes {
		a.tell("%s", note)
	}
	if plan.Problem != "" {
		a.tell("No actions can be shown for %s", plan.Problem)
	}
}

// committer returns what commits a change straight from the call that proposes it.
func (a *app) committer(ctx context.Context) func(*service.Proposal, error) error {
	return func(p *service.Proposal, err error) error {
		if err == nil {
			_, err = a.commit(ctx, p)
		}
		return err
	}
}
