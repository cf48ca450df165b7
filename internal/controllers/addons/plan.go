package addons

import (
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Plan lists what applying the requested add-ons would do to the cluster with a name. It asks the cluster nothing, and changes nothing.
func Plan(state *store.State, engine drivers.Info, cluster string, requested []drivers.Addon) (actions []v1.Action, err error) {
	if Applied(state, requested) {
		return nil, nil
	}
	objects, err := objectsOf(requested, engine)
	if err != nil {
		return nil, drivers.InvalidConfig(err)
	}
	if len(objects) > 0 {
		actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: "cluster/" + cluster, Reason: "its add-ons are applied"})
	}
	if state.Addons != nil {
		actions = append(actions, state.Addons.PlanPrune(objects)...)
	}
	return append(actions, chartActions(addonsOf(state.Applied), requested)...), nil
}

// chartActions treats every change to an installed chart as disruptive, so that a plan can tell without rendering it.
func chartActions(applied, requested []drivers.Addon) (actions []v1.Action) {
	for _, addon := range requested {
		before, target := named(applied, addon.Name), "addon/"+addon.Name
		switch {
		case addon.Chart == "", addon.Chart == before.Chart:
		case before.Name == "":
			actions = append(actions, v1.Action{Verb: v1.VerbCreate, Target: target, Reason: "its chart is rendered and applied"})
		default:
			const reason = "its chart is rendered again, and objects that leave it are deleted"
			actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: target, Reason: reason, Disruptive: true})
		}
	}
	return actions
}
