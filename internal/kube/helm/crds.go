package helm

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
)

// crdTimeout is how long a CRD may take to be served.
const crdTimeout = time.Minute

// dueCRDs returns the objects of the crds directories that are to be applied over a deployed revision, which may be nil.
// For the same version of the chart those are only the missing ones, so that a change of values cannot undo another chart's update of a shared CRD.
func (s *session) dueCRDs(deployed *releasev1.Release) ([]*unstructured.Unstructured, error) {
	version, files, err := s.crds()
	if err != nil {
		return nil, err
	}
	var manifest strings.Builder
	for _, file := range files {
		manifest.WriteString("\n---\n" + string(file.File.Data))
	}
	objects, err := s.parse(manifest.String())
	if err != nil {
		return nil, permanentError{fmt.Errorf("its crds directory: %w", err)}
	}
	sameVersion := deployed != nil && deployed.Chart.Metadata.Version == version
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		return s.Reserved[workload.RefOf(object).Key()] != "" || sameVersion && !s.lacksKind(object)
	}), nil
}

// prepareCRDs applies the CRDs that the chart needs to be rendered. Those that the cluster serves already are left to admit,
// so that a chart which cannot be rendered changes none.
func (s *session) prepareCRDs(deployed *releasev1.Release) error {
	due, err := s.dueCRDs(deployed)
	if err != nil {
		return err
	}
	var missing []*unstructured.Unstructured
	for _, crd := range due {
		if s.lacksKind(crd) {
			missing = append(missing, crd)
		} else {
			s.crdUpdates = append(s.crdUpdates, crd)
		}
	}
	return s.applyCRDs(missing)
}

// applyCRD reports whether it has applied a CRD. It leaves one that differs and that Helm has never managed.
func (s *session) applyCRD(crd *unstructured.Unstructured) (applied bool, err error) {
	live, err := s.cluster.Get(s.ctx, workload.RefOf(crd))
	if err != nil {
		return false, err
	}
	force := live != nil && slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == workload.HelmFieldManager || prune.AppliedBySlipway(entry)
	})
	text, err := crd.MarshalJSON()
	if err != nil {
		return false, err
	}
	resources, err := s.config.KubeClient.Build(bytes.NewReader(text), false)
	if err != nil {
		return false, err
	}
	_, err = s.config.KubeClient.Create(resources, kube.ClientCreateOptionServerSideApply(true, force))
	if apierrors.IsConflict(err) {
		s.record("CRDNotUpdated", "has another version of "+workload.RefOf(crd).String()+", which stays as it is because something else manages it")
		return false, nil
	}
	return err == nil, err
}

// applyCRDs applies CRDs, and waits until they are served.
func (s *session) applyCRDs(crds []*unstructured.Unstructured) error {
	var missing []*unstructured.Unstructured
	for _, crd := range crds {
		applied, err := s.applyCRD(crd)
		if err != nil {
			return fmt.Errorf("apply %s: %w", workload.RefOf(crd), err)
		}
		if applied {
			missing = append(missing, crd)
		}
	}
	// Helm waits only until a CRD is established, and discovery may lag behind that.
	err := wait.PollUntilContextTimeout(s.ctx, 100*time.Millisecond, crdTimeout, true, func(context.Context) (bool, error) {
		s.access.mapper.Reset()
		missing = slices.DeleteFunc(missing, func(crd *unstructured.Unstructured) bool { return !s.lacksKind(crd) })
		return len(missing) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("%s is not served after %s", workload.RefOf(missing[0]), crdTimeout)
	}
	return nil
}

// lacksKind reports whether an object is a CRD with a version to serve, and the cluster does not serve its kind.
func (s *session) lacksKind(object *unstructured.Unstructured) bool {
	var crd apiextensionsv1.CustomResourceDefinition
	if object.GetKind() != kindCRD || runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd) != nil {
		return false
	}
	return slices.ContainsFunc(crd.Spec.Versions, func(version apiextensionsv1.CustomResourceDefinitionVersion) bool {
		_, err := s.access.mapper.RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, version.Name)
		return version.Served && err != nil
	})
}
