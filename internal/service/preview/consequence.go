package preview

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/settings"
)

// Destructive reports whether the change deletes, replaces or endangers something, or cannot be undone.
// A drain or a restart of processes is disruptive, and is not destructive.
func (c Change) Destructive() bool {
	if c.Plan == nil {
		return false
	}
	// Kubernetes has no downgrade.
	upgrades := slices.ContainsFunc(c.Fields, func(f Field) bool { return f.Path == "spec.version" })
	return slices.ContainsFunc(c.Plan.Actions, func(a v1.Action) bool { return a.Disruptive && (upgrades || !onlyInterrupts(a)) })
}

func onlyInterrupts(action v1.Action) bool {
	return action.Verb == v1.VerbDrain || action.Verb == v1.VerbRestart && len(action.Processes) > 0
}

// lossOf returns the plan of an edit that destroys something without involving the provisioner, or nil.
func lossOf(edit Edit, fields []Field) *v1.Plan {
	before, after := edit.Before, edit.After
	if before == nil {
		before = &unstructured.Unstructured{}
	}
	loss := func(verb v1.Verb, target, reason string) *v1.Plan {
		return &v1.Plan{Actions: []v1.Action{{Verb: verb, Target: target + "/" + after.GetName(), Reason: reason, Disruptive: true}}}
	}
	gains := func(annotation string) bool {
		return policy.Marked(after, annotation) && before.GetAnnotations()[annotation] != after.GetAnnotations()[annotation]
	}
	switch after.GetKind() {
	case "MachineSet":
		was, _, _ := unstructured.NestedInt64(before.Object, "spec", "replicas")
		now, _, _ := unstructured.NestedInt64(after.Object, "spec", "replicas")
		if now < was {
			return loss(v1.VerbDelete, "machineset", fmt.Sprintf("%d of its %d machines are deleted", was-now, was))
		}
	case "Machine":
		if gains(v1.AnnotationDiscardData) {
			return loss(v1.VerbUpdate, "machine", "its PersistentVolumes no longer hold its deletion")
		}
	case "EtcdSnapshot":
		if gains(v1.AnnotationDeleteSnapshot) {
			return loss(v1.VerbDelete, "etcdsnapshot", "every copy of it is deleted")
		}
	case "Secret":
		if holdsKeys(before) && slices.ContainsFunc(fields, overwritesData) {
			return loss(v1.VerbReplace, "secret", "the keys that it holds are overwritten, and cannot be created again")
		}
	case "Setting":
		value, _, _ := unstructured.NestedString(after.Object, "spec", "value")
		if after.GetName() == settings.DeleteStrayInstances.Name && value == "true" && len(fields) > 0 {
			return loss(v1.VerbUpdate, "setting", "instances that belong to no Machine are deleted from now on")
		}
	}
	return nil
}

func holdsKeys(secret *unstructured.Unstructured) bool {
	kind, _, _ := unstructured.NestedString(secret.Object, "type")
	return kind == string(v1.SecretTypeSnapshotKey) || kind == string(v1.SecretTypeState)
}

func overwritesData(field Field) bool {
	return strings.HasPrefix(field.Path, "data") && field.From != ""
}
