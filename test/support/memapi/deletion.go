package memapi

import (
	"encoding/json"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

func (s *Server) delete(r request, stored *object) ([]byte, error) {
	var options metav1.DeleteOptions
	if err := json.Unmarshal(r.body, &options); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	required := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	otherObject := required.UID != nil && *required.UID != stored.GetUID()
	staleVersion := required.ResourceVersion != nil && *required.ResourceVersion != stored.GetResourceVersion()
	if otherObject || staleVersion {
		return nil, apierrors.NewConflict(r.groupResource(), r.name, errModified)
	}
	policy := ptr.Deref(options.PropagationPolicy, metav1.DeletePropagationBackground)
	if policy == metav1.DeletePropagationOrphan {
		return nil, errors.New("the API server in memory does not orphan dependents")
	}
	if stored.GetDeletionTimestamp() != nil {
		return stored.text, nil
	}
	text, err := s.startDeletion(r.key, policy == metav1.DeletePropagationForeground)
	return text, errors.Join(err, s.collectGarbage())
}

func (s *Server) startDeletion(k key, foreground bool) ([]byte, error) {
	next := s.objects[k].DeepCopy()
	next.SetDeletionTimestamp(new(metav1.Now()))
	if generation := next.GetGeneration(); generation > 0 {
		next.SetGeneration(generation + 1)
	}
	if foreground {
		next.SetFinalizers(append(next.GetFinalizers(), metav1.FinalizerDeleteDependents))
	}
	return s.store(k, next)
}

func isForegroundFinalizer(name string) bool { return name == metav1.FinalizerDeleteDependents }

func (o *object) awaitsDependents() bool {
	return slices.ContainsFunc(o.GetFinalizers(), isForegroundFinalizer)
}

// collectGarbage synchronously does everything that the garbage collector would do.
func (s *Server) collectGarbage() error {
	for {
		collected, err := s.collectOne()
		if !collected || err != nil {
			return err
		}
	}
}

func (s *Server) collectOne() (collected bool, err error) {
	keeping, blocked := map[types.UID]bool{}, map[types.UID]bool{}
	owners := map[key][]metav1.OwnerReference{}
	for k, o := range s.objects {
		if k.resource == "events" {
			continue
		}
		keeping[o.GetUID()] = !o.awaitsDependents()
		owners[k] = o.GetOwnerReferences()
		for _, owner := range owners[k] {
			blocked[owner.UID] = blocked[owner.UID] || ptr.Deref(owner.BlockOwnerDeletion, false)
		}
	}
	for k, references := range owners {
		o := s.objects[k]
		kept := len(references) == 0 || slices.ContainsFunc(references, func(owner metav1.OwnerReference) bool { return keeping[owner.UID] })
		switch {
		case !kept && o.GetDeletionTimestamp() == nil:
			// An owner that still exists is being deleted in the foreground, which its dependents inherit.
			_, ownerWaits := keeping[references[0].UID]
			_, err := s.startDeletion(k, ownerWaits && blocked[o.GetUID()])
			return true, err
		case !keeping[o.GetUID()] && !blocked[o.GetUID()]:
			next := o.DeepCopy()
			next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), isForegroundFinalizer))
			_, err := s.store(k, next)
			return true, err
		}
	}
	return false, nil
}
