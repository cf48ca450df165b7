package helm

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"

	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/workload"
)

const kindCRD = "CustomResourceDefinition"

// clusterScoped are the built-in kinds that have no namespace. The list serves where there is no cluster to ask.
var clusterScoped = strings.Fields(`APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
	MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration RuntimeClass ServiceCIDR StorageClass
	ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttributesClass`)

// describe returns a revision's objects as Helm applies them.
func (s *session) describe(revision *releasev1.Release) (*Deployed, error) {
	objects, err := s.parse(revision.Manifest)
	if err != nil {
		return nil, err
	}
	// An object with a generated name cannot be found again.
	objects = slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool { return object.GetName() == "" })
	for _, object := range objects {
		markOwned(object, s.Ref)
	}
	described := &Deployed{Revision: revision.Version, Inputs: inputsOf(revision.Labels, revision.Version), Version: revision.Chart.Metadata.Version}
	if described.Manifest, err = workload.EncodeObjects(objects); len(described.Manifest) > maxManifestBytes {
		return nil, permanentError{fmt.Errorf("its objects take more than %d MiB", maxManifestBytes>>20)}
	}
	return described, err
}

// parse reads objects as Helm does, gives each its namespace, and has the values of Secrets masked from then on.
// If two objects have the same name, the later one takes the place of the earlier one.
func (s *session) parse(manifest string) (objects []*unstructured.Unstructured, err error) {
	documents := releaseutil.SplitManifests(manifest)
	names := slices.Collect(maps.Keys(documents))
	sort.Sort(releaseutil.BySplitManifestsOrder(names))
	position := map[string]int{}
	add := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		if object.GetAPIVersion() == "" || object.GetKind() == "" {
			return fmt.Errorf("an object that the chart renders lacks apiVersion or kind: %s", workload.RefOf(object))
		}
		s.setNamespace(object)
		key := workload.RefOf(object).Key()
		if i, twice := position[key]; twice && object.GetName() != "" {
			objects[i] = object
			return nil
		}
		position[key] = len(objects)
		objects = append(objects, object)
		return nil
	}
	for _, name := range names {
		// Helm accepts duplicate keys, which many charts rely on.
		text, err := yaml.YAMLToJSON([]byte(documents[name]))
		object := &unstructured.Unstructured{}
		if err == nil {
			err = utiljson.Unmarshal(text, &object.Object)
		}
		switch {
		case err != nil, object.Object == nil:
		case object.IsList():
			err = object.EachListItem(add)
		default:
			err = add(object)
		}
		if err != nil {
			return nil, err
		}
	}
	s.secrets.add(objects)
	return objects, nil
}

func (s *session) setNamespace(object *unstructured.Unstructured) {
	if !s.isNamespaced(object.GroupVersionKind().GroupKind()) {
		object.SetNamespace("")
	} else if object.GetNamespace() == "" {
		object.SetNamespace(s.Namespace)
	}
}

func (s *session) isNamespaced(kind schema.GroupKind) bool {
	if s.access != nil {
		if mapping, err := s.access.mapper.RESTMapping(kind); err == nil {
			return mapping.Scope.Name() == meta.RESTScopeNameNamespace
		}
	}
	builtIn := !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io")
	return !builtIn || !slices.Contains(clusterScoped, kind.Kind)
}
