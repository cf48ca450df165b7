package helm

import (
	"io"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/kube/fake"
	"helm.sh/helm/v4/pkg/release"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"

	"slipway.dev/slipway/internal/kube/workload"
)

func (s *session) preview(revisions history) (err error) {
	if revisions.foreign() && !s.TakeOver && s.Archive != nil {
		return foreignRelease(s.Ref)
	}
	deployed := revisions.deployed()
	if s.Archive == nil {
		s.result.Rendered = &Rendered{}
		if revisions.installed() && !revisions.foreign() {
			s.result.Rendered.Hooks, err = s.hooksOf(revisions[0], releasev1.HookPreDelete, releasev1.HookPostDelete)
		}
		return err
	}

	// Without a history to go by, what was last deployed tells an upgrade from an install.
	isUpgrade := deployed != nil || s.Previous != nil && (s.Offline || s.Previous.Revision == 0)
	revision, err := s.render(deployed != nil, isUpgrade)
	if err != nil {
		return err
	}
	described, err := s.describe(revision)
	if err != nil {
		return err
	}
	rendered := Rendered{Deployed: *described}
	events := []releasev1.HookEvent{releasev1.HookPreInstall, releasev1.HookPostInstall}
	if isUpgrade {
		events = []releasev1.HookEvent{releasev1.HookPreUpgrade, releasev1.HookPostUpgrade}
	}
	if rendered.Hooks, err = s.hooksOf(revision, events...); err != nil {
		return err
	}
	crds, err := s.dueCRDs(deployed)
	for _, crd := range crds {
		rendered.CRDs = append(rendered.CRDs, workload.RefOf(crd))
	}
	if deployed != nil {
		// Its hooks may have Secrets too, whose values its objects repeat.
		_, _ = s.hooksOf(deployed, releasev1.HookPreInstall, releasev1.HookPreUpgrade)
	}
	rendered.Secrets = s.secrets.all()
	s.result.Rendered = &rendered
	return err
}

// render is a dry run. It checks no object against the cluster, which may lack the CRDs that the chart is going to bring.
func (s *session) render(hasHistory, isUpgrade bool) (*releasev1.Release, error) {
	chart, values, err := s.load()
	if err != nil {
		return nil, err
	}
	client := s.config.KubeClient
	s.config.KubeClient = &fake.PrintingKubeClient{Out: io.Discard}
	defer func() { s.config.KubeClient = client }()

	var revision release.Releaser
	if hasHistory {
		upgrade := s.newUpgrade()
		upgrade.DryRunStrategy = action.DryRunServer
		revision, err = upgrade.RunWithContext(s.ctx, s.Name, chart, values)
	} else {
		install := s.newInstall()
		install.DryRunStrategy, install.IsUpgrade = action.DryRunServer, isUpgrade
		if s.Offline {
			install.DryRunStrategy, install.APIVersions = action.DryRunClient, s.APIVersions
			// Helm assumes its own version for a cluster that has none yet.
			install.KubeVersion, _ = common.ParseKubeVersion(s.KubeVersion)
		}
		revision, err = install.RunWithContext(s.ctx, chart, values)
	}
	if err != nil {
		return nil, err
	}
	return revision.(*releasev1.Release), nil
}
