package objects

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The reasons of the waits that are about the objects in the cluster.
const (
	reasonUnknownKind  = "AddonKindUnknown"
	reasonAddonRefused = "AddonRefused"
)

// objectRefused explains why an object could not be applied. final is true once Slipway has given up waiting.
func objectRefused(err error, objects []object, final bool) v1.Wait {
	unknown, isUnknown := errors.AsType[*meta.NoKindMatchError](err)
	if !isUnknown {
		wait := v1.Wait{Reason: reasonAddonRefused, Message: err.Error(), NeedsAttention: final}
		wait.Remedy = "Slipway keeps trying. If it lasts, correct the object in spec.addons, or fix the webhook or policy that refuses it."
		return wait
	}
	return v1.Wait{
		Reason:         reasonUnknownKind,
		Message:        err.Error(),
		NeedsAttention: final || !mayBeDefined(unknown.GroupKind, objects),
		Remedy:         fmt.Sprintf("Correct the kind %s or its apiVersion in spec.addons, or add the CRD that defines it.", unknown.GroupKind.Kind),
	}
}

// mayBeDefined is true if the add-ons hold a kind's CRD, or a workload that may be an operator which creates that.
func mayBeDefined(kind schema.GroupKind, objects []object) bool {
	if !strings.Contains(kind.Group, ".") || scheme.Scheme.IsGroupRegistered(kind.Group) {
		return false
	}
	var defined []string
	hasWorkload := false
	for _, o := range objects {
		switch o.Content.GetKind() {
		case "CustomResourceDefinition":
			group, _, _ := unstructured.NestedString(o.Content.Object, "spec", "group")
			name, _, _ := unstructured.NestedString(o.Content.Object, "spec", "names", "kind")
			if group == kind.Group {
				defined = append(defined, name)
			}
		case "Deployment", "StatefulSet", "DaemonSet", "Job":
			hasWorkload = hasWorkload || o.Addon != ""
		}
	}
	if len(defined) > 0 {
		return slices.Contains(defined, kind.Kind)
	}
	return hasWorkload
}
