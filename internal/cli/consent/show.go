package consent

import (
	"fmt"
	"io"
	"strings"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ShowChanges prints the changed fields and the actions of each resource.
func ShowChanges(w io.Writer, changes []preview.Change) {
	if len(changes) == 0 {
		console.Printf(w, "Nothing would change.", nil)
	}
	for i, change := range changes {
		if i > 0 {
			console.Printf(w, "", nil)
		}
		suffix := ""
		if change.New {
			suffix = " (new)"
		}
		console.Printf(w, "%s/%s%s", []string{strings.ToLower(change.Kind), change.Name, suffix})
		for _, field := range change.Fields {
			switch {
			case field.From == "":
				console.Printf(w, "  + %s: %s", []string{field.Path, field.To})
			case field.To == "":
				console.Printf(w, "  - %s: %s", []string{field.Path, field.From})
			default:
				console.Printf(w, "  ~ %s: %s -> %s", []string{field.Path, field.From, field.To})
			}
		}
		if change.Plan != nil {
			ShowPlan(w, change.Plan)
		}
	}
}

// ShowPlan prints a plan's actions in order.
func ShowPlan(w io.Writer, plan *v1.Plan) {
	console.Printf(w, "  Actions, in order (! interrupts or destroys something, or removes a guard):", nil)
	for i, action := range plan.Actions {
		mark, what := " ", action.Target
		switch {
		case action.Count > 0 && !strings.HasPrefix(what, "machine/"):
			what = fmt.Sprintf("%d machine(s) of %s", action.Count, what)
		case len(action.Processes) > 0:
			what = strings.Join(action.Processes, ", ") + " on " + what
		}
		if action.Disruptive {
			mark = "!"
		}
		console.Printf(w, "  %s %s. %s %s: %s", []string{mark, fmt.Sprintf("%2d", i+1), string(action.Verb), what, action.Reason})
	}
	if plan.Held != "" {
		console.Printf(w, "  It waits for %s.", []string{plan.Held})
	}
}
