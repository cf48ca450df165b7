package prune

import (
	"bytes"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/workload"
)

// Annotation lets an object that holds data be pruned if it is "true", and keeps any object if it is "false".
const Annotation = "slipway.dev/prune"

// Why an object stays.
const (
	reasonExisting = "it existed before an add-on listed it"
	reasonMarked   = "its annotation says to keep it"
	reasonData     = "it may hold data"
)

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	secretKind    = schema.GroupKind{Kind: "Secret"}
)

// dataKinds are the kinds whose deletion destroys something that applying the manifest again does not bring back.
var dataKinds = []schema.GroupKind{
	namespaceKind, crdKind, {Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolume"},
	{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot"}, {Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshotContent"},
	{Group: "groupsnapshot.storage.k8s.io", Kind: "VolumeGroupSnapshot"}, {Group: "groupsnapshot.storage.k8s.io", Kind: "VolumeGroupSnapshotContent"},
}

func kindOf(ref workload.ObjectRef) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

// ByKind says why an object stays if nothing but its kind is known, or returns "".
func ByKind(ref workload.ObjectRef) string {
	if slices.Contains(dataKinds, kindOf(ref)) {
		return reasonData
	}
	return ""
}

func optsIn(object *unstructured.Unstructured) bool {
	return object.GetAnnotations()[Annotation] == "true"
}

// ByManifest says why an object stays, judging by its annotations and its kind, or returns "".
func ByManifest(object *unstructured.Unstructured) string {
	annotations := object.GetAnnotations()
	_, annotated := annotations[Annotation]
	switch {
	case annotations[workload.AnnotationResourcePolicy] == workload.PolicyKeep:
		return reasonMarked
	case optsIn(object):
		return ""
	case annotated:
		// A value that is misspelt must not delete anything.
		return reasonMarked
	}
	return ByKind(workload.RefOf(object))
}

// byLiveObject says why an object stays, judging by its state in the cluster, or returns "".
func byLiveObject(live *unstructured.Unstructured, claimOwners map[types.UID]string) string {
	switch {
	case ByManifest(live) != "" || optsIn(live):
		return ByManifest(live)
	case claimOwners[live.GetUID()] != "":
		return "deleting it would delete the PersistentVolumeClaim " + claimOwners[live.GetUID()]
	case hasGeneratedData(live):
		return "another program has stored data in it"
	}
	return ""
}

// hasGeneratedData reports whether an object is a Secret with values that are in no manifest, such as a key that an operator has generated.
// A service account's token does not count, since deleting its Secret is how it is revoked.
func hasGeneratedData(live *unstructured.Unstructured) bool {
	secretType, _, _ := unstructured.NestedString(live.Object, "type")
	if kindOf(workload.RefOf(live)) != secretKind || secretType == string(corev1.SecretTypeServiceAccountToken) {
		return false
	}
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		if AppliedBySlipway(entry) || entry.Manager == workload.HelmFieldManager || entry.FieldsV1 == nil {
			return false
		}
		fields, err := entry.FieldsV1.MarshalJSON()
		return err != nil || bytes.Contains(fields, []byte(`"f:data"`))
	})
}

// contains reports whether deleting a Namespace or a CRD may delete another object too.
func contains(container, other workload.ObjectRef) bool {
	switch kindOf(container) {
	case namespaceKind:
		return other.Namespace == container.Name
	case crdKind:
		_, group, _ := strings.Cut(container.Name, ".")
		return kindOf(other).Group == group
	}
	return false
}
