package helm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
)

// The limits of a chart.
const (
	maxUnpackedBytes = 100 << 20
	maxFiles         = 10000
	maxManifestBytes = 16 << 20
)

// load returns a new copy of the chart and of its merged values, since Helm changes both.
func (c Chart) load() (*chartv2.Chart, map[string]value, error) {
	chart, err := loadArchive(c.Archive)
	if err != nil {
		return nil, nil, permanentError{err}
	}
	values := map[string]value{}
	for i, file := range c.Values {
		more, err := loadValues(file)
		if err != nil {
			return nil, nil, permanentError{fmt.Errorf("values file %d is not a YAML mapping", i+1)}
		}
		values = loader.MergeMaps(values, more)
	}
	return chart, values, nil
}

func loadArchive(content []byte) (*chartv2.Chart, error) {
	budget := archive.NewBudgetedReader(maxUnpackedBytes, maxFiles)
	files, err := archive.LoadArchiveFilesWithBudget(bytes.NewReader(content), budget)
	if err != nil {
		return nil, fmt.Errorf("it is not an archive created by `helm package`: %w", err)
	}
	chart, err := loader.LoadFilesWithBudget(files, budget)
	if err != nil {
		return nil, err
	}
	if chart.Metadata.Type == "library" {
		return nil, errors.New("it is a library chart, which has no objects of its own")
	}
	for _, wanted := range chart.Metadata.Dependencies {
		if !slices.ContainsFunc(chart.Dependencies(), func(has *chartv2.Chart) bool { return has.Name() == wanted.Name }) {
			return nil, fmt.Errorf("its archive lacks the chart %s, which it depends on", wanted.Name)
		}
	}
	return chart, nil
}

// crds returns the chart's version, and the files in the crds directories of the chart and of its enabled subcharts.
func (c Chart) crds() (version string, files []chartv2.CRD, err error) {
	chart, values, err := c.load()
	if err != nil {
		return "", nil, err
	}
	if err := chartutil.ProcessDependencies(chart, values); err != nil {
		return "", nil, permanentError{err}
	}
	return chart.Metadata.Version, chart.CRDObjects(), nil
}
