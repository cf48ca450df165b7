package objects

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/model"

	"slipway.dev/slipway/internal/controllers/addons/prune"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// listedRetained bounds the objects that one event names.
const listedRetained = 20

// applyObject applies an object, and remembers for plans whether it would be pruned.
func applyObject(ctx context.Context, client workload.Client, s *model.State, o object) error {
	retained, err := prune.Apply(ctx, client, o.Content)
	if err != nil {
		return err
	}
	ref := workload.RefOf(o.Content)
	if retained == prune.ByKind(ref) {
		delete(s.Retained, ref.Key())
		return nil
	}
	if s.Retained == nil {
		s.Retained = map[string]string{}
	}
	s.Retained[ref.Key()] = retained
	return nil
}

// unwanted lists what may have been applied and is no longer wanted, the latest first.
func unwanted(s *model.State, objects []object) (candidates []prune.Candidate) {
	wanted := map[string]bool{}
	for _, o := range objects {
		wanted[workload.RefOf(o.Content).Key()] = true
	}
	for _, ref := range slices.Backward(s.Objects) {
		if wanted[ref.Key()] || builtIn(ref) {
			continue
		}
		retained, recorded := s.Retained[ref.Key()]
		if !recorded {
			retained = prune.ByKind(ref)
		}
		ref.IfNamespaced = moved(ref, objects)
		candidates = append(candidates, prune.Candidate{Ref: ref, Retained: retained})
	}
	return candidates
}

// pruneObjects deletes what is no longer wanted and may be deleted. It reports the rest, and forgets both.
func pruneObjects(ctx context.Context, client workload.Client, s *model.State, objects []object) ([]drivers.Event, error) {
	candidates, wanted := unwanted(s, objects), refsOf(objects)
	retained, err := prune.Run(ctx, client, candidates, wanted)
	if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		delete(s.Retained, candidate.Ref.Key())
	}
	s.Objects = wanted
	return retainedEvents(retained), nil
}

func refsOf(objects []object) (refs []workload.ObjectRef) {
	for _, o := range objects {
		refs = append(refs, workload.RefOf(o.Content))
	}
	return refs
}

// retainedEvents has one event for each reason.
func retainedEvents(retained []prune.Candidate) (events []drivers.Event) {
	byReason := map[string][]string{}
	for _, candidate := range retained {
		byReason[candidate.Retained] = append(byReason[candidate.Retained], candidate.Ref.String())
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		names := byReason[reason]
		if len(names) > listedRetained {
			names = append(names[:listedRetained], fmt.Sprintf("and %d more", len(names)-listedRetained))
		}
		events = append(events, drivers.Event{
			Reason:  "ObjectsRetained",
			Message: fmt.Sprintf("Each of these has left the add-ons and stays in the cluster, because %s: %s", reason, strings.Join(names, ", ")),
		})
	}
	return events
}

// builtIn is true of the namespaces that an addon may label and Kubernetes lets nobody delete.
func builtIn(ref workload.ObjectRef) bool {
	return ref.Kind == "Namespace" && slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, ref.Name)
}
