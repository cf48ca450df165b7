package provisioner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/controllers/guards"
	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/gates"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/topology"
)

// listedActions bounds the size of the status.
const listedActions = 100

// hold is what the gates have decided for one reconcile. The zero value holds nothing.
type hold struct {
	// closedWindow names the next maintenance window while none is open. The engine disrupts no further node until then.
	closedWindow string
	// plan is set while disruptive work is due and may not start.
	plan *v1.Plan
	// config is true if some of that work is for the spec's configuration, so that the engine must not be given it.
	config bool
	// approved is true if the plan waits only for a maintenance window.
	approved bool
}

func (h hold) wait(cluster *v1.Cluster) scope.Wait {
	return scope.Wait{Reason: "Held", What: h.plan.Held, Report: new(waits.OfHold(cluster, h.plan, h.approved))}
}

func (in input) change() gates.Change {
	return gates.Change{Cluster: in.scope.Cluster, State: &in.scope.State.State, Spec: in.spec}
}

// carriedOut reports whether the spec is applied, and no machine is left to be replaced or removed for it.
func (in input) carriedOut() bool {
	return in.spec.Reached(&in.scope.State.State) && len(topology.Plan(in.scope, in.spec).Deferred) == 0
}

// decideHold records the guards and approvals that are in force, and puts the work that is due before the gates.
func decideHold(ctx context.Context, in input) (h hold, out scope.Outcome, err error) {
	s, change := in.scope, in.change()
	change.RecordGuards(in.carriedOut)
	windows := change.Guards().Windows()
	if opens := guards.WindowOpens(windows, s.Now); !opens.IsZero() {
		h.closedWindow = guards.WindowWait(windows, s.Now)
		out.Requeue(opens.Sub(s.Now))
	}
	if s.State.Applied == nil {
		return h, out, nil
	}
	change.ExpireApproval(in.carriedOut)
	// Planning calls the engine, which is spared while every gate is open.
	if h.closedWindow == "" && change.Approved() {
		return h, out, nil
	}

	all, ofConfig, err := unstartedActions(ctx, in, &out)
	if err != nil {
		return h, out, err
	}
	judged := change.Input(s.Now)
	if held := gates.Hold(judged, all); held != "" {
		h.config = gates.Hold(judged, ofConfig) != ""
		if h.config {
			all = append(all, in.memory.addons.PlanHeld(s.State.Addons, in.spec.Desired, in.spec.Charts, s.Now)...)
		}
		h.plan = &v1.Plan{Hash: judged.PlanHash, Held: held, Actions: abridge(all, "cluster/"+s.Cluster.Name)}
		h.approved = judged.Approved
	}
	return h, out, nil
}

// unstartedActions lists the work that the gates may hold, and those of its actions that are for the spec's configuration.
func unstartedActions(ctx context.Context, in input, out *scope.Outcome) (all, ofConfig []v1.Action, err error) {
	change, unstarted := in.change(), in.goal().Unstarted()
	if unstarted {
		ofConfig = change.LostSnapshots()
	}
	lost := slices.Concat(change.Guards().Lost(), ofConfig)
	work, err := planPhases(phases, func(p phase) ([]v1.Action, error) {
		if !p.appliesConfig {
			return p.plan(ctx, in)
		}
		if !unstarted {
			return nil, nil
		}
		actions, err := p.plan(ctx, in)
		// A spec that a built-in engine refuses fails when it is tried, before anything is touched. That is not known of a plugin.
		if _, plugin := in.spec.Engine.(drivers.Forwarder); err != nil && plugin {
			reason := in.scope.Redactor.Text("its engine cannot say how: " + err.Error())
			actions = []v1.Action{{Verb: v1.VerbUpdate, Target: "cluster/" + in.scope.Cluster.Name, Reason: reason, Disruptive: true}}
			out.Requeue(scope.Recheck)
		} else if err != nil && !errors.Is(err, drivers.ErrInvalidConfig) {
			return nil, err
		}
		ofConfig = append(ofConfig, actions...)
		return actions, nil
	})
	return append(lost, work...), ofConfig, err
}

// abridge ends a long list with a count of what it leaves out.
func abridge(actions []v1.Action, target string) []v1.Action {
	if len(actions) <= listedActions {
		return actions
	}
	rest, counts := actions[listedActions-1:], map[v1.Verb]int{}
	for _, action := range rest {
		counts[action.Verb]++
	}
	var totals []string
	for _, verb := range slices.Sorted(maps.Keys(counts)) {
		totals = append(totals, fmt.Sprint(counts[verb], " ", verb))
	}
	reason := fmt.Sprintf("%d more actions follow (%s); `slipway plan` lists them all", len(rest), strings.Join(totals, ", "))
	return append(actions[:listedActions-1], v1.Action{Verb: v1.VerbUpdate, Target: target, Reason: reason, Disruptive: gates.Disruptive(rest)})
}
