// Package applyset keeps a set of objects applied in a cluster, and prunes the objects that leave the set.
// The add-ons of a cluster are one such set, and the system objects of the native engine are another.
package applyset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// maxNamesInEvent limits how many retained objects one event names.
const maxNamesInEvent = 20

// Object is an object to keep applied.
type Object struct {
	// Addon names the add-on that the object comes from. It is empty for one of Slipway's own objects.
	Addon   string
	Content *unstructured.Unstructured
}

// Ref names the object.
func (o Object) Ref() workload.ObjectRef { return workload.RefOf(o.Content) }

// Named returns an object that has only a name, for a list of the objects that are still wanted.
func Named(ref workload.ObjectRef) Object {
	content := &unstructured.Unstructured{}
	content.SetAPIVersion(ref.APIVersion)
	content.SetKind(ref.Kind)
	content.SetNamespace(ref.Namespace)
	content.SetName(ref.Name)
	return Object{Content: content}
}

// Inventory is the stored record of a set.
type Inventory struct {
	// Objects lists every object that may have been applied, so that none is forgotten when it leaves the set.
	Objects []workload.ObjectRef `json:"objects,omitempty"`
	// Retained says, by an object's key, why it would not be pruned. It lists only objects for which their kind does not tell.
	Retained map[string]string `json:"retained,omitempty"`
}

// Record adds objects to the inventory. The caller must store the inventory before it applies them.
func (inv *Inventory) Record(objects []Object) {
	inv.Merge(Inventory{Objects: refsOf(objects)})
}

// Merge adds the entries of another inventory that this one lacks.
func (inv *Inventory) Merge(other Inventory) {
	recorded := keysOf(inv.Objects)
	for _, ref := range other.Objects {
		if recorded[ref.Key()] {
			continue
		}
		inv.Objects = append(inv.Objects, ref)
		if reason, known := other.Retained[ref.Key()]; known {
			inv.setRetained(ref, reason)
		}
	}
}

// Forget removes the entries whose keys match, and deletes nothing in the cluster.
func (inv *Inventory) Forget(match func(key string) bool) {
	inv.Objects = slices.DeleteFunc(inv.Objects, func(ref workload.ObjectRef) bool { return match(ref.Key()) })
	maps.DeleteFunc(inv.Retained, func(key, _ string) bool { return match(key) })
}

// Apply applies the objects in order, and returns the first error. An object that is refused holds up no other.
func (inv *Inventory) Apply(ctx context.Context, client prune.Client, objects []Object) error {
	var first error
	for _, object := range objects {
		reason, err := prune.Apply(ctx, client, object.Content)
		if err == nil {
			inv.setRetained(object.Ref(), reason)
		} else if first == nil {
			first = fmt.Errorf("addon %s: %s: %w", cmp.Or(object.Addon, "system"), object.Ref(), err)
		}
	}
	return first
}

func (inv *Inventory) setRetained(ref workload.ObjectRef, reason string) {
	if reason == prune.ByKind(ref) {
		delete(inv.Retained, ref.Key())
		return
	}
	if inv.Retained == nil {
		inv.Retained = map[string]string{}
	}
	inv.Retained[ref.Key()] = reason
}

// Prune deletes the recorded objects that are no longer wanted and are safe to delete.
// It returns events that name the others, and forgets both.
func (inv *Inventory) Prune(ctx context.Context, client prune.Client, wanted []Object) ([]drivers.Event, error) {
	refs := refsOf(wanted)
	retained, err := prune.Run(ctx, client, inv.candidates(wanted), refs)
	if err != nil {
		return nil, err
	}
	staying := keysOf(refs)
	inv.Forget(func(key string) bool { return !staying[key] })
	inv.Objects = refs
	return RetainedEvents(retained), nil
}

// PlanPrune lists what Prune would delete and keep, without asking the cluster.
func (inv *Inventory) PlanPrune(wanted []Object) (actions []v1.Action) {
	candidates := inv.candidates(wanted)
	prune.RetainContainers(candidates, refsOf(wanted))
	for _, candidate := range candidates {
		action := v1.Action{Verb: v1.VerbDelete, Target: candidate.Ref.String(), Reason: "it has left the add-ons", Disruptive: true}
		if candidate.Retained != "" {
			action.Verb, action.Disruptive = v1.VerbKeep, false
			action.Reason += ", and stays because " + candidate.Retained
		}
		actions = append(actions, action)
	}
	return actions
}

// candidates lists the recorded objects that are no longer wanted, in the reverse of the order in which they were applied.
func (inv *Inventory) candidates(wanted []Object) (candidates []prune.Candidate) {
	staying := keysOf(refsOf(wanted))
	for _, ref := range slices.Backward(inv.Objects) {
		if staying[ref.Key()] || IsBuiltInNamespace(ref) {
			continue
		}
		reason, recorded := inv.Retained[ref.Key()]
		if !recorded {
			reason = prune.ByKind(ref)
		}
		ref.IfNamespaced = wantedInOtherNamespace(ref, wanted)
		candidates = append(candidates, prune.Candidate{Ref: ref, Retained: reason})
	}
	return candidates
}

// wantedInOtherNamespace reports whether an object of the same kind and name is still wanted.
// If that kind has no namespaces, the two are the same object, which must not be deleted.
func wantedInOtherNamespace(ref workload.ObjectRef, wanted []Object) bool {
	return slices.ContainsFunc(wanted, func(o Object) bool {
		ref.Namespace = o.Content.GetNamespace()
		return o.Content.GetName() == ref.Name && o.Ref().Key() == ref.Key()
	})
}

// IsBuiltInNamespace reports whether an object is one of the namespaces that every cluster has. An add-on may label them, and they are never pruned.
func IsBuiltInNamespace(ref workload.ObjectRef) bool {
	return ref.Kind == "Namespace" && slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, ref.Name)
}

// RetainedEvents returns one event for each reason for which objects have stayed.
func RetainedEvents(retained []prune.Candidate) (events []drivers.Event) {
	byReason := map[string][]string{}
	for _, candidate := range retained {
		byReason[candidate.Retained] = append(byReason[candidate.Retained], candidate.Ref.String())
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		names := byReason[reason]
		if len(names) > maxNamesInEvent {
			names = append(names[:maxNamesInEvent], fmt.Sprintf("and %d more", len(names)-maxNamesInEvent))
		}
		events = append(events, drivers.Event{
			Reason:  "ObjectsRetained",
			Message: fmt.Sprintf("Each of these has left the add-ons and stays in the cluster, because %s: %s", reason, strings.Join(names, ", ")),
		})
	}
	return events
}

func refsOf(objects []Object) (refs []workload.ObjectRef) {
	for _, object := range objects {
		refs = append(refs, object.Ref())
	}
	return refs
}

func keysOf(refs []workload.ObjectRef) map[string]bool {
	keys := make(map[string]bool, len(refs))
	for _, ref := range refs {
		keys[ref.Key()] = true
	}
	return keys
}
