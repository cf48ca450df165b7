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

// clusterScoped are the kinds of Kubernetes' own that live in no namespace.
var clusterScoped = strings.Fields(`APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
	MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration RuntimeClass ServiceCIDR StorageClass
	ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttributesClass`)

// assemble lists the definitions, the hooks that come before an install, the other objects, and the hooks that come after it.
func assemble(namespace string, definitions []chartv2.CRD, files map[string]string) (string, error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return "", err
	}
	slices.SortStableFunc(hooks, func(a, b *releasev1.Hook) int { return cmp.Compare(a.Weight, b.Weight) })
	var objects []*unstructured.Unstructured
	add := func(file, document string, edit func(*unstructured.Unstructured)) {
		// Helm takes a key that is given twice, which many charts rely on.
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
	for _, definition := range definitions {
		documents := releaseutil.SplitManifests(string(definition.File.Data))
		for _, name := range slices.Sorted(maps.Keys(documents)) {
			add(definition.Filename, documents[name], keep)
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
	place(objects, namespace)
	return encode(objects)
}

// keep marks what Helm would never delete.
func keep(object *unstructured.Unstructured) {
	annotations := map[string]string{workload.AnnotationResourcePolicy: workload.PolicyKeep}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
}

// runOnce has a hook's Job stay, since it would be made again if it went, and be a new one when it changes, since it cannot.
func runOnce(object *unstructured.Unstructured) {
	if kind := object.GetKind(); kind == "Job" || kind == "Pod" {
		unstructured.RemoveNestedField(object.Object, "spec", "ttlSecondsAfterFinished")
		text, _ := json.Marshal(object.Object)
		name := object.GetName()
		object.SetName(fmt.Sprintf("%s-%.4x", strings.TrimRight(name[:min(len(name), 54)], "-."), sha256.Sum256(text)))
	}
}

// place puts into the release's namespace all that names none and may live in one.
func place(objects []*unstructured.Unstructured, namespace string) {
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

// encode keeps the last of two objects with one name, in the place of the first.
func encode(objects []*unstructured.Unstructured) (string, error) {
	var documents []string
	at, size := map[string]int{}, 0
	for _, object := range objects {
		text, err := json.Marshal(object.Object)
		if err != nil {
			return "", err
		}
		if size += len(text); size > maxManifestBytes {
			return "", fmt.Errorf("its objects take more than %d MiB", maxManifestBytes>>20)
		}
		key := workload.RefOf(object).Key()
		if _, twice := at[key]; !twice {
			at[key], documents = len(documents), append(documents, "")
		}
		documents[at[key]] = "---\n" + string(text) + "\n"
	}
	return strings.Join(documents, ""), nil
}
