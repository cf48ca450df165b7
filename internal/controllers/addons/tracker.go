package addons

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/addons/monitor"
	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Tracker connects one reconcile with the work in the background: Collect records what that has found, and Advance gives it what is due.
type Tracker struct {
	// State must have been through Prepare, and have a record of add-ons.
	State      *store.State
	Engine     drivers.Info
	Background *Background
	Recorder   releases.Recorder
	Now        time.Time
	// Desired is the latest spec, or nil if that cannot be resolved. Sources has its charts.
	Desired *store.Spec
	Sources map[string]releases.Source
	// ClosedWindow names the next maintenance window while none is open.
	ClosedWindow string
	// NodesUnready is true while the cluster itself may be why pods are not ready. No timeout runs then, unless a pod is broken.
	NodesUnready bool
	// Mask removes secrets from a text.
	Mask func(string) string
}

// current returns the spec whose add-ons the cluster has or is getting, or nil. hasTurn is false if another spec has had a turn since.
func (t Tracker) current() (spec *store.Spec, hasTurn bool) {
	for _, spec := range []*store.Spec{t.State.Attempt, t.State.Applied} {
		if spec != nil && digest(spec.Config.Addons) == t.State.Addons.Started {
			return spec, true
		}
	}
	return t.State.Applied, false
}

// Collect records the Helm actions that have ended, the add-ons' health and the repairs of drift. The result, if positive, is when a timeout ends.
func (t Tracker) Collect() (requeueAfter time.Duration) {
	t.Recorder.Collect(&t.Background.worker)
	return t.recordHealth()
}

// Advance starts the downloads and Helm actions that are due, and has all else that is applied watched. Its error is one of save.
func (t Tracker) Advance(ctx context.Context, save func(context.Context) error) (plan releases.Plan, err error) {
	if spec, hasTurn := t.current(); hasTurn && t.State.Busy == "" && t.Background.connected() {
		step := releases.Step{
			Recorder: t.Recorder, Worker: &t.Background.worker, Spec: spec, Sources: t.Sources, Now: t.Now, ClosedWindow: t.ClosedWindow,
			MayUninstall:      t.mayUninstall(spec),
			Blocked:           func(name string) bool { return unreadyDependency(t.State.Addons, spec, name) != "" },
			OthersProgressing: func(name string) bool { return othersProgressing(t.State.Addons, spec, name) },
			Reserved:          func() map[string]string { return reserved(spec, t.Engine) },
		}
		plan = step.Decide()
	}
	t.Watch()
	if !plan.Starts() {
		return plan, nil
	}
	if err := save(ctx); err != nil {
		return plan, err
	}
	plan.Start()
	return plan, nil
}

func (t Tracker) mayUninstall(spec *store.Spec) bool {
	record, isLatest := t.State.Addons, t.Desired != nil && digest(t.Desired.Config.Addons) == digest(spec.Config.Addons)
	// An object that moves from a chart into a manifest is reserved, so it need not have been applied.
	return isLatest && record.Accepted == digest(spec.Config.Addons)
}

// reserved returns the objects that no chart of a spec may apply or delete.
func reserved(spec *store.Spec, engine drivers.Info) map[string]string {
	reasons := map[string]string{}
	if !spec.Config.Components.DNS.Disabled {
		for _, key := range engine.SystemObjects {
			reasons[key] = "is one of Slipway's own objects; replace it in a manifest, or set spec.components.dns.disabled"
		}
	}
	// The manifests of a spec whose turn has come are valid.
	objects, _ := objectsOf(spec.Config.Addons, drivers.Info{})
	for _, object := range objects {
		reasons[object.Ref().Key()] = "is also in addon " + object.Addon
	}
	return reasons
}

// Watch has the add-ons watched that the state records as applied, and no others. Call it before the objects of one are changed.
func (t Tracker) Watch() {
	if t.State.Busy == v1.OperationRestore {
		// The cluster's data is being replaced.
		t.Background.Stop()
	} else if t.Background.connected() {
		t.Background.monitor.Watch(t.Background.worker.Life, t.Background.options, t.targets())
	}
}

func (t Tracker) targets() map[string]monitor.Target {
	record, targets := t.State.Addons, map[string]monitor.Target{}
	spec, _ := t.current()
	for _, addon := range addonsOf(spec) {
		if addon.Chart == "" && isApplied(record, addon) {
			targets[addon.Name] = monitor.Target{ID: manifestDigest(addon), Objects: manifestObjects(addon, t.Engine)}
		}
	}
	for _, wanted := range releases.WantedBy(spec) {
		if release := releases.Find(record, wanted.Ref); releases.IsStable(release) {
			manifest := release.Deployed.Manifest
			objects := func() ([]*unstructured.Unstructured, error) { return workload.ParseObjects(manifest) }
			targets[wanted.Name] = monitor.Target{ID: revisionID(release), Objects: objects, Release: release.Ref, Revision: release.Deployed.Revision}
		}
	}
	return targets
}

func manifestObjects(addon drivers.Addon, engine drivers.Info) func() ([]*unstructured.Unstructured, error) {
	return func() (contents []*unstructured.Unstructured, err error) {
		objects, err := objectsOf([]drivers.Addon{addon}, engine)
		for _, object := range objects {
			contents = append(contents, object.Content)
		}
		return contents, err
	}
}
