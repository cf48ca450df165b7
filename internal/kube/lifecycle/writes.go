package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// FieldManager is the name under which the server writes.
const FieldManager = "slipway-server"

// Create creates an object.
func (k *Kind[T]) Create(ctx context.Context, o T) (T, error) {
	name, attempt := key(o.GetNamespace(), o.GetName()), &creation{}
	attempt.Lock()
	defer attempt.Unlock()
	k.creations.Store(name, attempt)
	created, err := k.remember(k.api(o.GetNamespace()).Create(ctx, o, metav1.CreateOptions{FieldManager: FieldManager}))
	if err != nil || k.worker.handle == nil {
		k.creations.Delete(name)
	} else {
		attempt.uid = created.GetUID()
	}
	return created, err
}

// creation is locked until the API server has answered the request, because the watch event may arrive first.
type creation struct {
	sync.Mutex
	uid types.UID
}

// JustCreated reports whether this process created an object and has not finished its first reconcile.
func (k *Kind[T]) JustCreated(o T) bool {
	found, ok := k.creations.Load(key(o.GetNamespace(), o.GetName()))
	if !ok {
		return false
	}
	attempt := found.(*creation)
	attempt.Lock()
	defer attempt.Unlock()
	return attempt.uid == o.GetUID()
}

// Update writes the changes to an object, except for its status. It fails with a conflict if o is out of date.
func (k *Kind[T]) Update(ctx context.Context, o T) (T, error) {
	updated, err := k.writeChanges(ctx, o)
	if err == nil && o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		k.own.put(write[T]{object: o.DeepCopyObject().(T), gone: true})
		return updated, nil
	}
	return k.remember(updated, err)
}

// writeChanges sends only the fields that differ. A full update would rewrite the object as Go serializes it, with 5m0s
// for 5m and without false values. A GitOps tool would see that as drift, and as fields that it no longer owns.
func (k *Kind[T]) writeChanges(ctx context.Context, o T) (T, error) {
	base, ok := k.Get(o.GetNamespace(), o.GetName())
	if !ok || base.GetResourceVersion() != o.GetResourceVersion() {
		var err error
		if base, err = k.Fetch(ctx, o.GetNamespace(), o.GetName()); err != nil {
			return base, err
		}
	}
	// Clearing the base's resourceVersion puts it into the patch, where the API server treats it as a precondition.
	base = base.DeepCopyObject().(T)
	base.SetResourceVersion("")
	base.SetManagedFields(o.GetManagedFields())
	base.GetObjectKind().SetGroupVersionKind(o.GetObjectKind().GroupVersionKind())
	status(base).Set(status(o))
	before, beforeErr := json.Marshal(base)
	after, afterErr := json.Marshal(o)
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return base, err
	}
	if base.GetUID() != o.GetUID() {
		return base, apierrors.NewConflict(v1.GroupVersion.WithResource(k.name).GroupResource(), o.GetName(), errors.New("it has been replaced"))
	}
	if losesNull(before, patch, after) {
		return k.api(o.GetNamespace()).Update(ctx, o, metav1.UpdateOptions{FieldManager: FieldManager})
	}
	return k.api(o.GetNamespace()).Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
}

// losesNull reports whether a change sets a null, as in a driver's config. In a merge patch, a null removes its key.
func losesNull(before, patch, after []byte) bool {
	null := []byte(":null")
	if !bytes.Contains(patch, null) || !bytes.Contains(after, null) {
		return false
	}
	merged, err := jsonpatch.MergePatch(before, patch)
	return err == nil && bytes.Count(merged, null) < bytes.Count(after, null)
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

// Delete deletes the object with o's UID, never a newer one of the same name. It succeeds if the object is already gone.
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

// Save writes a handler's changes to its own object, except for the status.
// It updates the object's resourceVersion and generation, so that the handler can save it again.
func (k *Kind[T]) Save(ctx context.Context, o T) error {
	saved, err := k.Update(ctx, o)
	if err != nil {
		return err
	}
	o.SetResourceVersion(saved.GetResourceVersion())
	o.SetGeneration(saved.GetGeneration())

	return nil
}

func (k *Kind[T]) remember(o T, err error) (T, error) {
	if err == nil {
		o.SetManagedFields(nil)
		k.own.put(write[T]{object: o.DeepCopyObject().(T)})
	}
	return o, err
}

// ownWrites holds what this process wrote until the cache has caught up with it.
type ownWrites[T Object] struct {
	store  cache.Store
	mu     sync.Mutex
	writes map[string]write[T]
	// pruned is the cache's resourceVersion when writes were last pruned.
	pruned string
}

type write[T Object] struct {
	object T
	gone   bool
}

func (w *ownWrites[T]) put(next write[T]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.prune()
	// The cache may already have this write or a later one, so prune again next time.
	w.pruned = ""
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
	if seen == w.pruned {
		return
	}
	w.pruned = seen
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
