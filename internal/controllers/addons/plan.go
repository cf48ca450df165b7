package addons

import (
	"slices"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// TargetPrefix starts the target of an action on a release, before the name of its add-on.
const TargetPrefix = "addon/"

// Plan lists what applying a spec's add-ons would do to the cluster with a name. It asks the cluster nothing, and renders no chart.
func Plan(state *store.State, engine drivers.Info, cluster string, spec *store.Spec) (actions []v1.Action, err error) {
	if Applied(state, spec) {
		return nil, nil
	}
	record := state.Addons
	objects, err := objectsOf(spec.Config.Addons, engine)
	if err != nil {
		return nil, drivers.InvalidConfig(err)
	}
	hasObjectsToApply := func(addon drivers.Addon) bool {
		return slices.ContainsFunc(objects, func(o applyset.Object) bool { return o.Addon == addon.Name }) && !isApplied(record, addon)
	}
	if slices.ContainsFunc(spec.Config.Addons, hasObjectsToApply) {
		actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: "cluster/" + cluster, Reason: "its add-ons are applied"})
	}
	for _, wanted := range releases.WantedBy(spec) {
		if action, changes := planChart(releases.Find(record, wanted.Ref), wanted); changes {
			actions = append(actions, action)
		}
	}
	if record == nil {
		return actions, nil
	}
	staying := slices.Concat(objects, chartObjects(record, spec))
	actions = append(actions, record.PlanPrune(staying)...)
	for _, release := range releases.Leaving(record, spec) {
		reason := "its release is uninstalled"
		actions = append(actions, v1.Action{Verb: v1.VerbDelete, Target: TargetPrefix + release.Name, Reason: reason, Disruptive: true})
		actions = append(actions, planDeletions(release.Deployed, staying, true)...)
	}
	return actions, nil
}

// planChart treats every change to a deployed chart as disruptive, so that a plan can tell without rendering it. The release may be nil.
func planChart(release *store.Release, wanted releases.Wanted) (action v1.Action, changes bool) {
	action = v1.Action{Verb: v1.VerbUpdate, Target: TargetPrefix + wanted.Name, Disruptive: true}
	switch isNew := release == nil || release.Deployed == nil; {
	case isNew && wanted.Options.TakeOver:
		action.Reason = "its chart is installed, and takes over a release or objects that exist"
	case isNew:
		action.Verb, action.Reason, action.Disruptive = v1.VerbCreate, "its chart is installed", false
	default:
		action.Reason = "its release is upgraded, and objects that leave it are deleted"
	}
	return action, release == nil || release.Chart != wanted.Chart
}

// planDeletions lists what becomes of the objects of a revision, which may be nil, that are not among those that stay.
func planDeletions(deployed *helm.Deployed, staying []applyset.Object, uninstalled bool) []v1.Action {
	if deployed == nil {
		return nil
	}
	// The manifest was encoded from objects.
	objects, _ := workload.ParseObjects(deployed.Manifest)
	inventory := applyset.Inventory{Retained: map[string]string{}}
	retainedBy := prune.Rule(objects, uninstalled)
	for _, object := range objects {
		ref := workload.RefOf(object)
		inventory.Objects = append(inventory.Objects, ref)
		inventory.Retained[ref.Key()] = retainedBy(object)
	}
	return inventory.PlanPrune(staying)
}

// PlanHeld lists the objects that the upgrades of a held spec would delete or keep, as far as its charts have been rendered in the background.
func (b *Background) PlanHeld(record *store.Addons, spec *store.Spec, sources map[string]releases.Source, now time.Time) (actions []v1.Action) {
	if spec == nil || !b.connected() {
		return nil
	}
	// The spec has been planned, so its manifests are valid.
	manifests, _ := objectsOf(spec.Config.Addons, drivers.Info{})
	for _, wanted := range releases.WantedBy(spec) {
		release := releases.Find(record, wanted.Ref)
		if release == nil || release.Deployed == nil || release.Chart == wanted.Chart {
			continue
		}
		if rendered := b.worker.Preview(releases.NewRequest(helm.Preview, wanted, record), sources[wanted.Name], now); rendered != nil {
			actions = append(actions, planDeletions(release.Deployed, slices.Concat(manifests, namedObjects(&rendered.Deployed)), false)...)
		}
	}
	return actions
}
