package lifecycle

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// FieldManager is the name under which the server writes.
const FieldManager = "slipway-server"

// Create makes an object.
func (k *Kind[T]) Create(ctx context.Context, o T) (T, error) {
	return k.remember(k.api(o.GetNamespace()).Create(ctx, o, metav1.CreateOptions{FieldManager: FieldManager}))
}

// Update replaces an object, but for its status. It fails with a conflict if o is out of date.
func (k *Kind[T]) Update(ctx context.Context, o T) (T, error) {
	updated, err := k.api(o.GetNamespace()).Update(ctx, o, metav1.UpdateOptions{FieldManager: FieldManager})
	if err == nil && o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		k.own.put(write[T]{object: o.DeepCopyObject().(T), gone: true})
		return updated, nil
	}
	return k.remember(updated, err)
}

// UpdateStatus replaces an object's status. It fails with a conflict if o is out of date.
func (k *Kind[T]) UpdateStatus(ctx context.Context, o T) (T, error) {
	return k.remember(k.api(o.GetNamespace()).UpdateStatus(ctx, o, metav1.UpdateOptions{FieldManager: FieldManager}))
}

// Patch applies a JSON merge patch.
func (k *Kind[T]) Patch(ctx context.Context, namespace, name string, patch []byte) (T, error) {
	return k.remember(k.api(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager}))
}

// PatchStatus applies a JSON merge patch to an object's status.
func (k *Kind[T]) PatchStatus(ctx context.Context, namespace, name string, patch []byte) error {
	_, err := k.remember(k.api(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager}, "status"))
	return err
}

// Fetch reads an object from the API server, not the cache.
func (k *Kind[T]) Fetch(ctx context.Context, namespace, name string) (T, error) {
	return k.remember(k.api(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// Delete deletes that very object, never a newer one of the same name. One that is gone already is no error.
func (k *Kind[T]) Delete(ctx context.Context, o T, propagation metav1.DeletionPropagation) error {
	err := k.api(o.GetNamespace()).Delete(ctx, o.GetName(), metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(o.GetUID())),
		PropagationPolicy: &propagation,
	})
	if err == nil || apierrors.IsConflict(err) {
		_, err = k.Fetch(ctx, o.GetNamespace(), o.GetName())
	}
	if apierrors.IsNotFound(err) {
		k.own.put(write[T]{object: o.DeepCopyObject().(T), gone: true})
		return nil
	}
	return err
}

// Save writes the changes to a handler's own object, but for its status, and
// leaves the object fit for more changes.
func (k *Kind[T]) Save(ctx context.Context, o T) error {
	saved, err := k.Update(ctx, o)
	if err != nil {
		return err
	}
	o.SetResourceVersion(saved.GetResourceVersion())
	o.SetGeneration(saved.GetGeneration())
	o.SetManagedFields(saved.GetManagedFields())
	return nil
}

func (k *Kind[T]) remember(o T, err error) (T, error) {
	if err == nil {
		k.own.put(write[T]{object: o.DeepCopyObject().(T)})
	}
	return o, err
}

// ownWrites holds what this process wrote until the cache has caught up with it.
type ownWrites[T Object] struct {
	store  cache.Store
	mu     sync.Mutex
	writes map[string]write[T]
}

type write[T Object] struct {
	object T
	gone   bool
}

func (w *ownWrites[T]) put(next write[T]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.prune()
	if w.writes == nil {
		w.writes = map[string]write[T]{}
	}
	name := key(next.object.GetNamespace(), next.object.GetName())
	if last, ok := w.writes[name]; ok {
		if last.object.GetUID() == next.object.GetUID() && (last.gone || next.gone) {
			next.gone = true
		} else if older(next.object.GetResourceVersion(), last.object.GetResourceVersion()) {
			return
		}
	}
	w.writes[name] = next
}

func (w *ownWrites[T]) get(name string) (write[T], bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.prune()
	found, ok := w.writes[name]
	return found, ok
}

func (w *ownWrites[T]) list(match func(T) bool) map[string]write[T] {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.prune()
	found := map[string]write[T]{}
	for name, write := range w.writes {
		if match(write.object) {
			found[name] = write
		}
	}
	return found
}

func (w *ownWrites[T]) prune() {
	seen := w.store.LastStoreSyncResourceVersion()
	for name, write := range w.writes {
		if older(seen, write.object.GetResourceVersion()) {
			continue
		}
		if write.gone {
			if item, exists, _ := w.store.GetByKey(name); exists && item.(T).GetUID() == write.object.GetUID() {
				continue
			}
		}
		delete(w.writes, name)
	}
}

func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
