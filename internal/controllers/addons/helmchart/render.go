// Package helmchart fetches Helm charts and renders them to plain objects. Like `helm template`, it queries no cluster and no DNS server.
package helmchart

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/client-go/kubernetes/scheme"
)

// The limits of a chart.
const (
	maxArchiveBytes  = 20 << 20
	maxUnpackedBytes = 100 << 20
	maxFiles         = 10000
	maxManifestBytes = 16 << 20
	maxIndexBytes    = 64 << 20
)

// Release is a chart with everything that its templates can see. Its JSON encoding is part of a spec's hash, so its fields must not change.
type Release struct {
	Archive         []byte
	Name, Namespace string
	// Values are YAML files. The later ones override the earlier ones.
	Values      [][]byte
	KubeVersion string
	APIVersions []string
}

// Render returns a release's objects as YAML documents, in the order in which Helm would create them.
func Render(ctx context.Context, release Release) (string, error) {
	return isolated(ctx, task{Render: &release})
}

func (r Release) render() (string, error) {
	chart, err := load(r.Archive)
	if err != nil {
		return "", err
	}
	values := map[string]any{}
	for i, raw := range r.Values {
		more, err := loadValues(raw)
		if err != nil {
			return "", fmt.Errorf("values file %d is not a YAML mapping", i+1)
		}
		values = loader.MergeMaps(values, more)
	}
	kube, err := common.ParseKubeVersion(r.KubeVersion)
	if err != nil {
		return "", err
	}
	if wanted := chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, kube.String()) {
		return "", fmt.Errorf("it needs Kubernetes %s, and the cluster has %s", wanted, kube)
	}
	capabilities := &common.Capabilities{
		KubeVersion: *kube,
		APIVersions: append(stableAPIs(), r.APIVersions...),
		HelmVersion: common.DefaultCapabilities.HelmVersion,
	}
	if err := chartutil.ProcessDependencies(chart, values); err != nil {
		return "", err
	}
	options := common.ReleaseOptions{Name: r.Name, Namespace: r.Namespace, Revision: 1, IsInstall: true}
	scope, err := commonutil.ToRenderValues(chart, values, options, capabilities)
	if err != nil {
		return "", err
	}
	files, err := engine.Engine{}.RenderWithContext(context.Background(), chart, scope)
	if err != nil {
		return "", err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return path.Base(name) == "NOTES.txt" })
	return assemble(r.Namespace, chart.CRDObjects(), files)
}

func load(content []byte) (*chartv2.Chart, error) {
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

// stableAPIs leaves out the beta APIs that Helm lists, because a chart would assume that a removed one is still served.
func stableAPIs() []string {
	stable := regexp.MustCompile(`^v[0-9]+$`)
	apis := []string{"apiregistration.k8s.io/v1", "apiregistration.k8s.io/v1/APIService"}
	for kind := range scheme.Scheme.AllKnownTypes() {
		if stable.MatchString(kind.Version) && !strings.HasSuffix(kind.Kind, "Options") {
			apis = append(apis, kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(apis)))
}
