package helm

import (
	"fmt"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
)

func (s *session) rollBack(to int) error {
	s.report(Progress{Message: fmt.Sprintf("it is being rolled back to revision %d", to)})
	s.undoing = true
	rollback := action.NewRollback(s.config)
	rollback.Version, rollback.Timeout, rollback.MaxHistory = to, s.Timeout, maxHistory
	rollback.WaitStrategy = kube.HookOnlyStrategy
	rollback.ForceConflicts, rollback.ServerSideApply = true, "true"
	before, err := s.history()
	if err != nil {
		return err
	}
	if err := rollback.Run(s.Name); err != nil {
		return fmt.Errorf("the rollback to revision %d has failed: %w%s", to, err, s.recordFailedRollback(before, err))
	}
	s.record("ReleaseRolledBack", fmt.Sprintf("was rolled back to revision %d", to))
	return nil
}

// recordFailedRollback corrects the history, in which Helm may leave the rollback pending, and the revision that had failed superseded.
// It returns what to add to the rollback's error.
func (s *session) recordFailedRollback(before history, cause error) string {
	revisions, err := s.history()
	if err == nil && len(revisions) > 0 && revisions[0].Info.Status.IsPending() {
		revisions[0].SetStatus(common.StatusFailed, "Rollback failed: "+cause.Error())
		err = s.config.Releases.Update(revisions[0])
	}
	if err == nil && len(before) > 0 {
		err = s.config.Releases.Update(before[0])
	}
	if err != nil {
		return "; that could not be recorded: " + err.Error()
	}
	return ""
}

// rollBackUnhealthy rolls back an upgrade that was applied and has not become ready.
func (s *session) rollBackUnhealthy(revisions history) error {
	if !revisions.installed() || revisions.foreign() {
		return nil
	}
	if err := s.unlock(revisions); err != nil {
		return err
	}
	if last := revisions[0]; last.Info.Status == common.StatusDeployed {
		if inputsOf(last.Labels, last.Version) != s.Inputs {
			return nil
		}
		last.SetStatus(common.StatusFailed, fmt.Sprintf("Upgrade %q failed: %s", s.Name, s.Cause))
		if err := s.config.Releases.Update(last); err != nil {
			return err
		}
	}
	return s.rollBack(s.To)
}
