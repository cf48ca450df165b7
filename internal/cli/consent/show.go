package consent

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ShowChanges prints the changed fields, the charts' changes and the actions of each resource.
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
		showFields(w, "  ", change.Fields)
		for _, chart := range change.Charts {
			showChart(w, chart)
		}
		if change.Plan != nil {
			ShowPlan(w, change.Plan)
		}
	}
}

func showFields(w io.Writer, indent string, fields []preview.Field) {
	for _, field := range fields {
		switch {
		case field.From == "":
			console.Printf(w, indent+"+ %s: %s", []string{field.Path, field.To})
		case field.To == "":
			console.Printf(w, indent+"- %s: %s", []string{field.Path, field.From})
		default:
			console.Printf(w, indent+"~ %s: %s -> %s", []string{field.Path, field.From, field.To})
		}
	}
}

// marks are the signs of the verbs that change an object.
var marks = map[v1.Verb]string{v1.VerbCreate: "+", v1.VerbUpdate: "~", v1.VerbDelete: "-"}

func showChart(w io.Writer, chart preview.ChartChange) {
	console.Printf(w, "  Chart of add-on %s:", []string{chart.Addon})
	// With a note, an empty list may mean that the objects are unknown.
	if len(chart.Objects) == 0 && chart.Note == "" {
		console.Printf(w, "    No object would change.", nil)
	}
	for _, object := range chart.Objects {
		console.Printf(w, "    %s %s %s", []string{cmp.Or(marks[object.Verb], " "), string(object.Verb), object.Object})
		showFields(w, "        ", object.Fields)
	}
	if len(chart.Hooks) > 0 {
		console.Printf(w, "    Hooks, in order:", nil)
	}
	for i, hook := range chart.Hooks {
		console.Printf(w, "      %s. %s: %s", []string{fmt.Sprintf("%2d", i+1), hook.Event, hook.Object})
	}
	if chart.Note != "" {
		console.Printf(w, "    Note: %s", []string{chart.Note})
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
