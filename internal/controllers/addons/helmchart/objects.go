package helmchart

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/workload"
)

// clusterScoped are the built-in kinds that have no namespace.
var clusterScoped = strings.Fields(`APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
	MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration RuntimeClass ServiceCIDR StorageClass
	ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttributesClass`)

// assemble lists the CRDs, the pre-install hooks, the other objects and the post-install hooks, in that order.
func assemble(namespace string, crds []chartv2.CRD, files map[string]string) (string, error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return "", err
	}
	slices.SortStableFunc(hooks, func(a, b *releasev1.Hook) int { return cmp.Compare(a.Weight, b.Weight) })
	var objects []*unstructured.Unstructured
	add := func(file, document string, edit func(*unstructured.Unstructured)) {
		// Helm accepts duplicate keys, which many charts rely on.
		text, parseErr := yaml.YAMLToJSON([]byte(document))
		parsed, objectErr := workload.ParseObjects(string(text))
		if problem := cmp.Or(parseErr, objectErr); problem != nil && err == nil {
			err = fmt.Errorf("%s: %w", file, problem)
		}
		for _, object := range parsed {
			edit(object)
		}
		objects = append(objects, parsed...)
	}
	addHooks := func(event releasev1.HookEvent) {
		for _, hook := range hooks {
			if slices.Contains(hook.Events, event) {
				add(hook.Path, hook.Manifest, runOnce)
			}
		}
	}
	for _, crd := range crds {
		documents := releaseutil.SplitManifests(string(crd.File.Data))
		for _, name := range slices.Sorted(maps.Keys(documents)) {
			add(crd.Filename, documents[name], keep)
		}
	}
	addHooks(releasev1.HookPreInstall)
	for _, manifest := range manifests {
		add(manifest.Name, manifest.Content, func(*unstructured.Unstructured) {})
	}
	addHooks(releasev1.HookPostInstall)
	if err != nil {
		return "", err
	}
	setNamespaces(objects, namespace)
	return encode(objects)
}

// keep marks what Helm would never delete.
func keep(object *unstructured.Unstructured) {
	annotations := map[string]string{workload.AnnotationResourcePolicy: workload.PolicyKeep}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
}

// runOnce makes a hook's Job or Pod run once for each change. It removes the TTL, because a deleted Job would be created again.
// It adds a hash of the content to the name, because such an object cannot be updated.
func runOnce(object *unstructured.Unstructured) {
	if kind := object.GetKind(); kind == "Job" || kind == "Pod" {
		unstructured.RemoveNestedField(object.Object, "spec", "ttlSecondsAfterFinished")
		text, _ := json.Marshal(object.Object)
		name := object.GetName()
		object.SetName(fmt.Sprintf("%s-%.4x", strings.TrimRight(name[:min(len(name), 54)], "-."), sha256.Sum256(text)))
	}
}

// setNamespaces puts each namespaced object that names no namespace into that of the release.
func setNamespaces(objects []*unstructured.Unstructured, namespace string) {
	scopes := map[string]string{}
	for _, object := range objects {
		if object.GetKind() == "CustomResourceDefinition" {
			group, _, _ := unstructured.NestedString(object.Object, "spec", "group")
			kind, _, _ := unstructured.NestedString(object.Object, "spec", "names", "kind")
			scopes[group+"/"+kind], _, _ = unstructured.NestedString(object.Object, "spec", "scope")
		}
	}
	for _, object := range objects {
		kind := object.GroupVersionKind()
		builtIn := !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io")
		if scopes[kind.Group+"/"+kind.Kind] == "Cluster" || builtIn && slices.Contains(clusterScoped, kind.Kind) {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
	}
}

// encode returns the objects as YAML documents. If two have the same name, the later one takes the place of the earlier one.
func encode(objects []*unstructured.Unstructured) (string, error) {
	var documents []string
	at := map[string]int{}
	size := 0
	for _, object := range objects {
		text, err := json.Marshal(object.Object)
		if err != nil {
			return "", err
		}
		size += len(text)
		if size > maxManifestBytes {
			return "", fmt.Errorf("its objects take more than %d MiB", maxManifestBytes>>20)
		}
		key := workload.RefOf(object).Key()
		if _, twice := at[key]; !twice {
			at[key] = len(documents)
			documents = append(documents, "")
		}
		documents[at[key]] = "---\n" + string(text) + "\n"
	}
	return strings.Join(documents, ""), nil
}
