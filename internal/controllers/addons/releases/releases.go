// Package releases takes the Helm releases of a cluster to the charts of its spec. Downloads and Helm run in the background, in a Worker.
// A reconcile uses a Step to record what they have done, and to start what is due.
package releases

import (
	"slices"

	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// uninstallKey is the hash of a failure to uninstall.
const uninstallKey = "uninstall"

// Wanted is a release that a spec asks for.
type Wanted struct {
	helm.Ref
	// Chart is the add-on's drivers.Addon.Chart.
	Chart   string
	Options store.AddonOptions
}

// key is the hash of a failure to deploy. It covers the options, so that a corrected one is tried at once.
func (w Wanted) key() string { return jsonhash.Of(w).Hex(8) }

// WantedBy returns the releases of a spec, which may be nil.
func WantedBy(spec *store.Spec) (wanted []Wanted) {
	if spec == nil {
		return nil
	}
	for _, addon := range spec.Config.Addons {
		if release, isChart := WantedOf(spec, addon); isChart {
			wanted = append(wanted, release)
		}
	}
	return wanted
}

// WantedOf returns the release that one add-on of a spec asks for, if the add-on is a chart.
func WantedOf(spec *store.Spec, addon drivers.Addon) (wanted Wanted, isChart bool) {
	ref := helm.Ref{Name: addon.Name, Namespace: addon.Namespace}
	return Wanted{Ref: ref, Chart: addon.Chart, Options: spec.AddonOptions[addon.Name]}, addon.Chart != ""
}

// Find returns the record of a release, or nil. The record of the add-ons may be nil.
func Find(record *store.Addons, ref helm.Ref) *store.Release {
	if record == nil {
		return nil
	}
	if i := slices.IndexFunc(record.Releases, func(r *store.Release) bool { return r.Ref == ref }); i >= 0 {
		return record.Releases[i]
	}
	return nil
}

// Leaving returns the recorded releases that a spec does not want.
func Leaving(record *store.Addons, spec *store.Spec) []*store.Release {
	if record == nil {
		return nil
	}
	wanted := WantedBy(spec)
	return slices.DeleteFunc(slices.Clone(record.Releases), func(r *store.Release) bool {
		return slices.ContainsFunc(wanted, func(w Wanted) bool { return w.Ref == r.Ref })
	})
}

// IsStable reports whether a release, which may be nil, is known to run its deployed revision.
func IsStable(release *store.Release) bool {
	return release != nil && release.Deployed != nil && release.Deployed.Revision > 0 && !release.Unverified && !release.RollingBack
}

// IsDeployed reports whether the cluster runs the wanted chart.
func (w Wanted) IsDeployed(record *store.Addons) bool {
	release := Find(record, w.Ref)
	return IsStable(release) && release.Chart == w.Chart
}

// onTrial reports whether a release has been upgraded, and will be rolled back unless it becomes ready.
func onTrial(release *store.Release) bool {
	return IsStable(release) && release.Chart != "" && release.Good.Number > 0 && release.Good.Chart != release.Chart
}

// Deployed reports whether the cluster has the releases of a spec, and none of them may still be rolled back.
func Deployed(record *store.Addons, spec *store.Spec) bool {
	return !slices.ContainsFunc(WantedBy(spec), func(w Wanted) bool { return !w.IsDeployed(record) || onTrial(Find(record, w.Ref)) })
}

// lastFailure returns the failure of the last try at the wanted chart, or nil.
func (w Wanted) lastFailure(record *store.Addons) *store.Failure {
	if release := Find(record, w.Ref); release != nil && release.Failure != nil && release.Failure.Hash == w.key() {
		return release.Failure
	}
	return nil
}

// HasBeenTried reports whether the last try at the wanted chart has failed, even if only provisionally.
func (w Wanted) HasBeenTried(record *store.Addons) bool { return w.lastFailure(record) != nil }

// Failure returns the failure to deploy the wanted chart, or nil. It counts only once it is not provisional, and any rollback has ended.
func (w Wanted) Failure(record *store.Addons) *store.Failure {
	if release := Find(record, w.Ref); release == nil || release.Provisional || release.RollingBack {
		return nil
	}
	return w.lastFailure(record)
}

// UninstallFailure returns the failure of the last try to uninstall a release, or nil.
func UninstallFailure(release *store.Release) *store.Failure {
	if release.Failure != nil && release.Failure.Hash == uninstallKey {
		return release.Failure
	}
	return nil
}

// Failure returns the first failure among the releases that a spec wants or removes, or nil.
func Failure(record *store.Addons, spec *store.Spec) *store.Failure {
	for _, wanted := range WantedBy(spec) {
		if failure := wanted.Failure(record); failure != nil {
			return failure
		}
	}
	for _, release := range Leaving(record, spec) {
		if failure := UninstallFailure(release); failure != nil {
			return failure
		}
	}
	return nil
}

// Begin records that it is the turn of a spec, and reports whether that changes a chart. Objects that leave with it may have moved into that chart.
func Begin(record *store.Addons, spec *store.Spec) (changesChart bool) {
	for _, wanted := range WantedBy(spec) {
		release := Find(record, wanted.Ref)
		if release == nil {
			release = &store.Release{Ref: wanted.Ref, Unverified: true}
			record.Releases = append(record.Releases, release)
		}
		changesChart = changesChart || release.Wanted != wanted.Chart && release.Chart != wanted.Chart
		release.Wanted = wanted.Chart
	}
	for _, release := range Leaving(record, spec) {
		if release.Wanted != "" {
			release.Wanted, release.MayHaveMoved = "", changesChart
		}
	}
	return changesChart
}

// Claims returns the keys of the objects that a spec's charts want and do not have, since they have failed.
// known is false while some chart has not been rendered, and so may want any object.
func Claims(record *store.Addons, spec *store.Spec) (keys []string, known bool) {
	for _, wanted := range WantedBy(spec) {
		switch release := Find(record, wanted.Ref); {
		case release != nil && release.Deployed != nil && release.Chart == wanted.Chart:
		case wanted.lastFailure(record) != nil && release.Claims != nil:
			keys = append(keys, release.Claims...)
		default:
			return nil, false
		}
	}
	return keys, true
}

// Objects returns the objects of a revision, which may be nil.
func Objects(deployed *helm.Deployed) (refs []workload.ObjectRef) {
	if deployed == nil {
		return nil
	}
	// The manifest was encoded from objects.
	objects, _ := workload.ParseObjects(deployed.Manifest)
	for _, object := range objects {
		refs = append(refs, workload.RefOf(object))
	}
	return refs
}

func keysOf(deployed *helm.Deployed) []string {
	keys := []string{}
	for _, ref := range Objects(deployed) {
		keys = append(keys, ref.Key())
	}
	return keys
}

// ClearFailure ends a release's backoff, and reports whether it had failed. A rollback that has been decided on goes ahead.
func ClearFailure(release *store.Release) bool {
	if release.Failure == nil || release.RollingBack {
		return false
	}
	release.Failure, release.Pod, release.Provisional, release.Claims = nil, nil, false, nil
	return true
}

// Invalidate has a release compared with its history in the cluster, which may have gone back in time.
func Invalidate(release *store.Release) {
	release.Unverified, release.RollingBack, release.Good = true, false, store.GoodRevision{}
}
