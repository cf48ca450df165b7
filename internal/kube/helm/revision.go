package helm

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	"helm.sh/helm/v4/pkg/release"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
)

// The labels on the Secret of each revision that Slipway creates. The helm command copies them to the revisions that it creates,
// which is why one of them repeats the revision's number.
const (
	labelInputs   = "slipway.dev/inputs"
	labelRevision = "slipway.dev/revision"
)

// maxHistory is the number of revisions that are kept, as by the helm command.
const maxHistory = 10

// Revision is what the labels of a revision's Secret tell.
type Revision struct {
	Number   int
	Deployed bool
}

func revisionOf(labels map[string]string) Revision {
	// A Secret without a number is no revision, and gets the number 0.
	number, _ := strconv.Atoi(labels["version"])
	return Revision{Number: number, Deployed: labels["status"] == common.StatusDeployed.String()}
}

func createdBySlipway(labels map[string]string, number int) bool {
	return labels[labelRevision] == strconv.Itoa(number)
}

func inputsOf(labels map[string]string, number int) string {
	if !createdBySlipway(labels, number) {
		return ""
	}
	return labels[labelInputs]
}

// history is a release's revisions, the newest first.
type history []*releasev1.Release

func readHistory(store *storage.Storage, name string) (revisions history, err error) {
	stored, err := store.History(name)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil
	}
	for _, revision := range stored {
		revisions = append(revisions, revision.(*releasev1.Release))
	}
	releaseutil.Reverse(revisions, releaseutil.SortByRevision)
	return revisions, err
}

func (h history) newest(status common.Status) *releasev1.Release {
	if i := slices.IndexFunc(h, func(r *releasev1.Release) bool { return r.Info.Status == status }); i >= 0 {
		return h[i]
	}
	return nil
}

// installed reports whether there is a release, in any state. `helm uninstall --keep-history` leaves none.
func (h history) installed() bool { return len(h) > 0 && h[0].Info.Status != common.StatusUninstalled }

// deployed returns the newest revision that was deployed in full, or nil.
func (h history) deployed() *releasev1.Release {
	// The revisions from before an uninstallation are not deployed, even if the history has been kept.
	if i := slices.IndexFunc(h, func(r *releasev1.Release) bool { return !r.Info.Deleted.IsZero() }); i >= 0 {
		h = h[:i]
	}
	if revision := h.newest(common.StatusDeployed); revision != nil {
		return revision
	}
	// Helm supersedes a revision just before it marks the next one as deployed.
	return h.newest(common.StatusSuperseded)
}

// unfinished returns the revisions that are newer than the deployed one.
func (h history) unfinished() history {
	if i := slices.Index(h, h.deployed()); i >= 0 {
		return h[:i]
	}
	return h
}

// foreign reports whether someone else has installed the release, and no take-over has succeeded since.
func (h history) foreign() bool {
	if !h.installed() {
		return false
	}
	revision := h.deployed()
	if revision == nil {
		revision = h[0]
	}
	return revision.Labels[labelRevision] == ""
}

// labeler is the storage of a release. It labels each new revision in the same write that creates it.
type labeler struct {
	driver.Driver
	// admit can refuse an install or an upgrade, which has changed nothing at that point.
	admit func(*releasev1.Release) error
}

func (l labeler) Create(key string, stored release.Releaser) error {
	revision := stored.(*releasev1.Release)
	revision.Labels = maps.Clone(revision.Labels)
	switch revision.Info.Status {
	case common.StatusPendingInstall, common.StatusPendingUpgrade:
		if err := l.admit(revision); err != nil {
			return err
		}
	case common.StatusPendingRollback:
		// A rollback has the labels of the revision that it returns to. If that is foreign, so is the release again.
		if revision.Labels[labelRevision] == "" {
			return l.Driver.Create(key, revision)
		}
		revision.Labels[labelInputs] = inputsOf(revision.Labels, revision.Info.RollbackRevision)
	}
	revision.Labels[labelRevision] = strconv.Itoa(revision.Version)
	return l.Driver.Create(key, revision)
}
