package releases

import (
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/text/jsonhash"
)

// downloadTimeout ends a download that has stalled.
const downloadTimeout = 10 * time.Minute

// downloadSlots limits the memory that downloads take across all clusters: a repository's index may have 64 MiB.
var downloadSlots = make(chan struct{}, 4)

// Source is all that is needed to deploy the chart of one add-on.
type Source struct {
	// ID is the add-on's drivers.Addon.Chart.
	ID string
	// Chart has an archive only if that is in a Secret.
	Chart  helm.Chart
	Origin helmchart.Source
	Route  egress.Route
}

// key also covers the way to the chart, so that a corrected password or proxy is tried at once.
func (s Source) key() string {
	return jsonhash.Of([]string{s.ID, s.Origin.Username, s.Origin.Password, jsonhash.Of(s.Route).Hex(16)}).Hex(16)
}

// Fetch returns the chart with its archive.
func (s Source) Fetch(ctx context.Context) (chart helm.Chart, err error) {
	chart = s.Chart
	if s.Origin.Secret == "" {
		if chart.Archive, err = s.download(ctx); err != nil {
			return chart, err
		}
	}
	if len(chart.Archive) == 0 {
		return chart, errors.New("its archive is empty")
	}
	return chart, helmchart.Verify(chart.Archive, s.Origin.SHA256)
}

func (s Source) download(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	select {
	case downloadSlots <- struct{}{}:
		defer func() { <-downloadSlots }()
	case <-ctx.Done():
		return nil, errors.New("the server is busy with other charts")
	}
	transport := s.Route.Transport()
	defer transport.CloseIdleConnections()
	s.Origin.Transport = transport
	return s.Origin.Fetch(ctx)
}
