package helm

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/kube/workload"
)

// abandonedAfter is when a pending revision that the helm command has created counts as interrupted.
const abandonedAfter = 15 * time.Minute

// deploy takes the release to the request's inputs.
func (s *session) deploy(revisions history) (err error) {
	if revisions.foreign() && !s.TakeOver {
		return foreignRelease(s.Ref)
	}
	if err := s.unlock(revisions); err != nil {
		return err
	}
	if revisions, err = s.adopt(revisions); err != nil {
		return err
	}
	deployed, unfinished := revisions.deployed(), revisions.unfinished()
	switch isWanted := deployed != nil && inputsOf(deployed.Labels, deployed.Version) == s.Inputs; {
	case deployed != nil && (isWanted || s.Archive == nil):
		if revisions[0].Info.Status == common.StatusDeployed {
			return nil
		}
		err = s.rollBack(deployed.Version)
	case s.Archive == nil:
		return nil
	case deployed == nil:
		err = s.install()
	default:
		err = s.upgrade(deployed)
	}
	if err != nil {
		return err
	}
	return s.deleteLeftovers(unfinished)
}

// unlock marks a revision that was interrupted as failed, since Helm refuses to act on a release that is pending.
func (s *session) unlock(revisions history) error {
	if len(revisions) == 0 {
		return nil
	}
	last, status := revisions[0], revisions[0].Info.Status
	switch {
	case status == common.StatusUninstalling:
		// The release goes on with the values that it has generated. Objects that have been deleted already come back as drift.
		status := common.StatusFailed
		if s.Previous != nil && s.Previous.Revision == last.Version {
			status = common.StatusDeployed
		}
		last.SetStatus(status, "Its uninstallation has not finished")
		last.Info.Deleted = time.Time{}
		return s.config.Releases.Update(last)
	case !status.IsPending():
		return nil
	case !createdBySlipway(last.Labels, last.Version) && time.Since(last.Info.LastDeployed) < abandonedAfter:
		return fmt.Errorf("another Helm operation has left revision %d %s, and may still be running", last.Version, status)
	default:
		last.SetStatus(common.StatusFailed, fmt.Sprintf("It was interrupted while it was %s", status))
	}
	s.record("ReleaseRecovered", fmt.Sprintf("was interrupted while revision %d was %s", last.Version, status))
	return s.config.Releases.Update(last)
}

func (s *session) newInstall() *action.Install {
	install := action.NewInstall(s.config)
	install.ReleaseName, install.Namespace, install.Timeout = s.Name, s.Namespace, s.Timeout
	install.Labels = map[string]string{labelInputs: s.Inputs}
	install.WaitStrategy = kube.HookOnlyStrategy
	// An install that has failed is tried again as an install, so that the same hooks run. Its objects stay, so that lookup finds them.
	install.Replace = true
	// admit and prepareCRDs take the place of Helm's own steps.
	install.TakeOwnership, install.ForceConflicts, install.SkipCRDs = true, true, true
	return install
}

func (s *session) install() error {
	chart, values, err := s.load()
	if err != nil {
		return err
	}
	if err := s.prepareCRDs(nil); err != nil {
		return err
	}
	lacksNamespace, err := s.lacksNamespace()
	if err != nil {
		return err
	}
	// An install has no option for this.
	s.config.Releases.MaxHistory = maxHistory
	install := s.newInstall()
	// Helm would also label a namespace that exists.
	install.CreateNamespace = lacksNamespace
	if _, err := install.RunWithContext(s.ctx, chart, values); err != nil {
		return err
	}
	s.record("ReleaseInstalled", fmt.Sprintf("was installed from %s %s", chart.Name(), chart.Metadata.Version))
	return nil
}

// lacksNamespace is false if the cluster's credential may not read Namespaces, as it then could not create one either.
func (s *session) lacksNamespace() (bool, error) {
	namespace, err := s.cluster.Get(s.ctx, workload.ObjectRef{APIVersion: "v1", Kind: "Namespace", Name: s.Namespace})
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return namespace == nil && err == nil, err
}

func (s *session) newUpgrade() *action.Upgrade {
	upgrade := action.NewUpgrade(s.config)
	upgrade.Namespace, upgrade.Timeout, upgrade.MaxHistory = s.Namespace, s.Timeout, maxHistory
	upgrade.Labels = map[string]string{labelInputs: s.Inputs}
	upgrade.WaitStrategy = kube.HookOnlyStrategy
	// Otherwise Helm would keep the previous values when the spec has none.
	upgrade.ResetValues = true
	upgrade.TakeOwnership, upgrade.ForceConflicts, upgrade.ServerSideApply = true, true, "true"
	return upgrade
}

// upgrade rolls back if it fails after it has created a revision.
func (s *session) upgrade(deployed *releasev1.Release) error {
	chart, values, err := s.load()
	if err != nil {
		return err
	}
	if err = s.prepareCRDs(deployed); err == nil {
		_, err = s.newUpgrade().RunWithContext(s.ctx, s.Name, chart, values)
	}
	if err == nil {
		s.record("ReleaseUpgraded", fmt.Sprintf("was upgraded to %s %s", chart.Name(), chart.Metadata.Version))
		return nil
	}
	revisions, historyErr := s.history()
	if historyErr != nil || len(revisions.unfinished()) == 0 {
		return err
	}
	if rollbackErr := errors.Join(s.unlock(revisions), s.rollBack(deployed.Version)); rollbackErr != nil {
		return fmt.Errorf("%w; %w", err, rollbackErr)
	}
	return errors.Join(rolledBackError{err}, s.deleteLeftovers(revisions.unfinished()))
}

// deleteLeftovers deletes the objects that only failed revisions had. Helm compares a new revision with just one other.
func (s *session) deleteLeftovers(failed history) error {
	if len(failed) == 0 {
		return nil
	}
	revisions, err := s.history()
	if err != nil || revisions.deployed() == nil {
		return err
	}
	client := s.config.KubeClient.(kubeClient)
	wanted, err := client.Build(strings.NewReader(revisions.deployed().Manifest), false)
	if err != nil {
		return err
	}
	for _, revision := range failed {
		applied, err := client.Build(strings.NewReader(revision.Manifest), false)
		if err != nil {
			return err
		}
		if errs := client.deleteFrom(applied, applied.Difference(wanted)); errs != nil {
			return fmt.Errorf("delete the objects of revision %d, which has failed: %w", revision.Version, errors.Join(errs...))
		}
	}
	return nil
}
