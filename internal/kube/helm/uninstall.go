package helm

import (
	"cmp"
	"errors"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
)

func (s *session) uninstall(revisions history) (err error) {
	if revisions.foreign() {
		s.record("ReleaseRetained", "stays in the cluster, because Slipway did not install it")
		return nil
	}
	if revisions, err = s.adopt(revisions); err != nil || len(revisions) == 0 {
		return err
	}
	s.report(Progress{Message: "it is being uninstalled"})
	// Helm uninstalls the newest revision, which lacks some of the release's objects if it has failed.
	if deployed := revisions.deployed(); deployed != nil && deployed != revisions[0] {
		revisions[0].Manifest += "\n---\n" + deployed.Manifest
		if err := s.config.Releases.Update(revisions[0]); err != nil {
			return err
		}
	}
	if s.uninstalling, err = s.parse(revisions[0].Manifest); err != nil {
		return err
	}
	uninstall := action.NewUninstall(s.config)
	uninstall.Timeout, uninstall.WaitStrategy = s.Timeout, kube.HookOnlyStrategy
	if _, err := uninstall.Run(s.Name); err != nil {
		left, historyErr := s.history()
		return errors.Join(cmp.Or(s.deleteErr, err), historyErr, s.unlock(left))
	}
	s.record("ReleaseUninstalled", "was uninstalled")
	return nil
}
