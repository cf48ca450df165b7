package applyset

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// refusalTimeout is how long an object may be refused for a reason that can go away by itself,
// such as a CRD that is not served yet or a webhook that is starting.
const refusalTimeout = 2 * time.Minute

// The reasons of the waits for an object that the API server refuses.
const (
	reasonUnknownKind = "AddonKindUnknown"
	reasonRefused     = "AddonRefused"
)

// IsFinal reports whether a refusal that has lasted for some time is a failure, rather than something to wait for.
func IsFinal(err error, lasted time.Duration) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || lasted > refusalTimeout
}

// Explain returns the wait for an error of Apply or Prune. final is true if the error counts as a failure.
func Explain(err error, objects []Object, final bool) v1.Wait {
	unknown, isUnknown := errors.AsType[*meta.NoKindMatchError](err)
	if !isUnknown {
		return v1.Wait{
			Reason:         reasonRefused,
			Message:        err.Error(),
			NeedsAttention: final,
			Remedy:         "Slipway keeps trying. If it lasts, correct the object in spec.addons, or fix the webhook or policy that refuses it.",
		}
	}
	return v1.Wait{
		Reason:         reasonUnknownKind,
		Message:        err.Error(),
		NeedsAttention: final || !mayBeDefined(unknown.GroupKind, objects),
		Remedy:         fmt.Sprintf("Correct the kind %s or its apiVersion in spec.addons, or add the CRD that defines it.", unknown.GroupKind.Kind),
	}
}

// mayBeDefined reports whether the add-ons hold a kind's CRD, or a workload that may be an operator which creates the CRD.
func mayBeDefined(kind schema.GroupKind, objects []Object) bool {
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
