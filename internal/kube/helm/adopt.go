package helm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/workload"
)

// adopt turns the objects that the first release of Slipway has rendered and applied into a revision, and returns the history with it.
// It runs no hook and applies nothing that it renders, so every generated value stays as it is.
func (s *session) adopt(revisions history) (history, error) {
	if s.Previous == nil || revisions.installed() && (!revisions.foreign() || s.Previous.Revision > 0) {
		return revisions, nil
	}
	objects, err := workload.ParseObjects(s.Previous.Manifest)
	if err != nil {
		return nil, err
	}
	if due, err := s.needsAdoption(objects); !due {
		return revisions, err
	}
	if missing, err := s.lacksNamespace(); err != nil || missing {
		return revisions, err
	}
	revision := s.adoptedRevision()
	s.report(Progress{Message: "its objects are being turned into a Helm release"})
	for _, object := range objects {
		if s.Reserved[workload.RefOf(object).Key()] != "" {
			continue
		}
		live, err := s.cluster.Get(s.ctx, workload.RefOf(object))
		if err == nil && live != nil {
			err = s.claim(live)
		}
		if err != nil {
			return nil, fmt.Errorf("adopt %s: %w", workload.RefOf(object), err)
		}
		if !belongsInManifest(object) {
			continue
		}
		text, err := yaml.Marshal(object.Object)
		if err != nil {
			return nil, err
		}
		revision.Manifest += "---\n" + string(text)
	}

	if len(revisions) > 0 {
		revision.Version = revisions[0].Version + 1
	}
	if err := s.config.Releases.Create(revision); err != nil {
		// The chart may be what makes the revision too large for its Secret.
		revision.Chart = &chartv2.Chart{Metadata: revision.Chart.Metadata}
		if err := s.config.Releases.Create(revision); err != nil {
			return nil, err
		}
	}
	if replaced := revisions.newest(common.StatusDeployed); replaced != nil {
		replaced.Info.Status = common.StatusSuperseded
		if err := s.config.Releases.Update(replaced); err != nil {
			return nil, err
		}
	}
	s.record("ReleaseAdopted", "was created from the objects that an earlier Slipway had applied")
	return s.history()
}

// needsAdoption reports whether the previous objects are in the cluster as they were applied. They are again after a restore of a snapshot
// from before their adoption. A chart that was applied only in part is installed instead, so that its hooks run.
func (s *session) needsAdoption(objects []*unstructured.Unstructured) (bool, error) {
	var some, incomplete bool
	for _, object := range objects {
		live, err := s.cluster.Get(s.ctx, workload.RefOf(object))
		switch {
		case err != nil:
			return false, err
		case live == nil:
			incomplete = true
		case s.Reserved[workload.RefOf(live).Key()] != "":
		case s.Previous.Revision == 0:
			// An adoption that was interrupted has claimed some of them.
			some = some || appliedAsManifest(live) || ownerOf(live) == s.Ref
		default:
			some = some || appliedAsManifest(live) && ownerOf(live) == Ref{}
		}
	}
	if s.Previous.Attempted && incomplete && s.Action != Uninstall {
		return false, nil
	}
	// A chart may have no objects of its own.
	return some || s.Previous.Revision == 0 && !incomplete, nil
}

// belongsInManifest is false of what the first release applied for hooks, and for crds directories, whose CRDs it marked to be kept.
func belongsInManifest(object *unstructured.Unstructured) bool {
	annotations := object.GetAnnotations()
	keptCRD := object.GetKind() == kindCRD && annotations[workload.AnnotationResourcePolicy] == workload.PolicyKeep
	return annotations[releasev1.HookAnnotation] == "" && !keptCRD
}

// adoptedRevision returns a revision without its manifest. It has the chart, the values and the hooks of later actions if they are still known.
func (s *session) adoptedRevision() *releasev1.Release {
	now := time.Now()
	metadata := &chartv2.Metadata{APIVersion: chartv2.APIVersionV2, Name: s.Name, Version: cmp.Or(s.Previous.Version, "0.0.0")}
	revision := &releasev1.Release{
		Name: s.Name, Namespace: s.Namespace, Version: 1,
		Chart:       &chartv2.Chart{Metadata: metadata},
		Info:        &releasev1.Info{FirstDeployed: now, LastDeployed: now, Status: common.StatusDeployed, Description: "Adopted by Slipway"},
		Labels:      map[string]string{labelInputs: s.Previous.Inputs},
		ApplyMethod: string(releasev1.ApplyMethodServerSideApply),
	}
	if s.Archive == nil || s.Previous.Inputs != s.Inputs {
		return revision
	}
	// A chart that no longer renders is no reason to leave its objects without a release.
	if rendered, err := s.render(false, false); err == nil {
		revision.Chart, revision.Config, revision.Hooks = rendered.Chart, rendered.Config, slices.Clone(rendered.Hooks)
	}
	return revision
}
