// Package gates decides whether disruptive work may start. Its functions do no I/O.
package gates

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/controllers/guards"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Input is what the gates judge a plan's actions by.
type Input struct {
	Namespace, Name string
	// PlanHash is what a person approves.
	PlanHash string
	// Approved is true if the plan is approved, or needs no approval.
	Approved bool
	// Maintenance is the spec's windows, or nil.
	Maintenance *v1.Maintenance
	Now         time.Time
}

// gate completes "waiting for ..." if it holds the actions, and otherwise returns "".
type gate func(in Input, actions []v1.Action) string

// all lists the gates in the order in which a change goes through them.
var all = []gate{approval, maintenanceWindow}

// Hold says what the actions wait for, or returns "" if they may start.
func Hold(in Input, actions []v1.Action) string {
	var closed []string
	for _, gate := range all {
		if what := gate(in, actions); what != "" {
			closed = append(closed, what)
		}
	}
	return strings.Join(closed, ", and then ")
}

func approval(in Input, actions []v1.Action) string {
	if in.Approved || !Disruptive(actions) {
		return ""
	}
	return fmt.Sprintf("`slipway approve %s %s -n %s`", in.Name, in.PlanHash, in.Namespace)
}

// maintenanceWindow does not hold the removal of a guard, which disrupts no node.
func maintenanceWindow(in Input, actions []v1.Action) string {
	if !slices.ContainsFunc(actions, func(a v1.Action) bool { return a.Disruptive && a.Verb != v1.VerbUnguard }) {
		return ""
	}
	return guards.WindowWait(in.Maintenance, in.Now)
}

// Disruptive reports whether any of the actions is.
func Disruptive(actions []v1.Action) bool {
	return slices.ContainsFunc(actions, func(a v1.Action) bool { return a.Disruptive })
}
