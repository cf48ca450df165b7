package addons

import (
	"cmp"
	"context"
	"errors"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/pkg/store"
)

// ChartPreview is a release before and after a change.
type ChartPreview struct {
	Addon string
	// Before is nil for a new release.
	Before *helm.Deployed
	// After is nil if the chart cannot be rendered. It has no objects if the release is uninstalled.
	After *helm.Rendered
	// Uninstalls is true if the release has left the spec.
	Uninstalls bool
	// Note says why After is missing, or may differ from what happens.
	Note string
}

// Previewer renders the charts that a spec changes. That hands the spec's Secrets to its charts, and the cluster's too.
type Previewer struct {
	// Record may be nil.
	Record  *store.Addons
	Sources map[string]releases.Source
	// Connect returns the cluster, or says why it cannot be asked. Charts are then rendered for KubeVersion.
	Connect     func() (helm.Cluster, error)
	KubeVersion string
}

// Preview returns a preview for each release that a spec installs, upgrades or uninstalls. It changes nothing.
func (p Previewer) Preview(ctx context.Context, spec *store.Spec) (previews []ChartPreview) {
	for _, wanted := range releases.WantedBy(spec) {
		if release := releases.Find(p.Record, wanted.Ref); release == nil || release.Chart != wanted.Chart {
			previews = append(previews, p.deployment(ctx, wanted))
		}
	}
	for _, release := range releases.Leaving(p.Record, spec) {
		previews = append(previews, p.uninstallation(ctx, release))
	}
	return previews
}

func (p Previewer) deployment(ctx context.Context, wanted releases.Wanted) ChartPreview {
	request := releases.NewRequest(helm.Preview, wanted, p.Record)
	preview := ChartPreview{Addon: wanted.Name, Before: request.Previous}
	var result helm.Result
	var err error
	cluster, offline := p.Connect()
	switch request.Chart, err = p.Sources[wanted.Name].Fetch(ctx); {
	case err != nil:
		preview.Note = "The chart cannot be downloaded from here: " + err.Error()
		return preview
	case offline == nil:
		result, err = cluster.Run(ctx, request, nil)
	default:
		result, err = helm.Template(ctx, request, p.KubeVersion)
		preview.Note = "It was rendered without the cluster, so lookup found nothing, and generated values differ: " + offline.Error()
	}
	if err == nil && result.Problem != nil {
		err = errors.New(result.Problem.Message)
	}
	if err != nil {
		preview.Note = "The chart cannot be rendered for the cluster as it is now: " + err.Error()
		return preview
	}
	preview.Before, preview.After = cmp.Or(result.Deployed, preview.Before), result.Rendered
	return preview
}

func (p Previewer) uninstallation(ctx context.Context, release *store.Release) ChartPreview {
	preview := ChartPreview{Addon: release.Name, Before: release.Deployed, After: &helm.Rendered{}, Uninstalls: true}
	var result helm.Result
	cluster, err := p.Connect()
	if err == nil {
		result, err = cluster.Run(ctx, releases.NewRequest(helm.Preview, releases.Wanted{Ref: release.Ref}, p.Record), nil)
	}
	if err != nil {
		preview.Note = "Its hooks are not known: " + err.Error()
	}
	preview.Before, preview.After = cmp.Or(result.Deployed, preview.Before), cmp.Or(result.Rendered, preview.After)
	return preview
}
