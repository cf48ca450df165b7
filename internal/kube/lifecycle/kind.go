package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/rancher/wrangler/v3/pkg/generic"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/tools/cache"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const byCluster = "cluster"

// Object is a pointer to one of Slipway's resources.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Kind is the cache, the queue and the client of one kind of resource. Reads include every write made through the Kind,
// however far the watch lags behind. Reads return shared objects, so copy one before you change it.
type Kind[T Object] struct {
	runtime  *Runtime
	name     string
	api      func(namespace string) *gentype.Client[T]
	changes  changes[T]
	worker   *worker
	informer cache.SharedIndexInformer
	cluster  func(T) string
	own      ownWrites[T]
	// revisits maps namespace/name to an *atomic.Bool that the object's next reconcile sets.
	revisits sync.Map
	// pendingStatuses maps namespace/name to a pendingStatus, and creations maps it to a *creation.
	pendingStatuses, creations sync.Map
}

type changes[T Object] interface {
	OnChange(ctx context.Context, name string, sync generic.ObjectHandler[T])
}

// newKind registers a kind. cluster returns the name of an object's Cluster, and is nil for a cluster-scoped kind.
func newKind[T Object, L runtime.Object](r *Runtime, name string, api func(string) *gentype.ClientWithList[T, L], cluster func(T) string) *Kind[T] {
	wrangled := generic.NewController[T, L](v1.GroupVersion.WithKind(name), strings.ToLower(name)+"s", cluster != nil, r.factory)
	k := &Kind[T]{
		runtime:  r,
		name:     name,
		api:      func(namespace string) *gentype.Client[T] { return api(namespace).Client },
		changes:  wrangled,
		worker:   &worker{name: name},
		informer: wrangled.Informer(),
		cluster:  cluster,
	}
	k.own.store = k.informer.GetStore()
	if cluster != nil {
		wrangled.Cache().AddIndexer(byCluster, func(o T) ([]string, error) {
			return []string{key(o.GetNamespace(), cluster(o))}, nil
		})
	}
	return k
}

func key(namespace, name string) string { return cache.NewObjectName(namespace, name).String() }

// Get returns an object from the cache.
func (k *Kind[T]) Get(namespace, name string) (T, bool) {
	written, ok := k.own.get(key(namespace, name))
	if ok && !written.gone {
		return written.object, true
	}
	var none T
	item, exists, err := k.informer.GetStore().GetByKey(key(namespace, name))
	if err != nil || !exists || ok && item.(T).GetUID() == written.object.GetUID() {
		return none, false
	}
	return item.(T), true
}

// List returns all objects, sorted by namespace and name.
func (k *Kind[T]) List() []T {
	written := k.own.list(func(T) bool { return true })
	return merge(k.informer.GetStore().List(), written)
}

// InCluster returns the objects of one Cluster, sorted by name.
func (k *Kind[T]) InCluster(namespace, cluster string) []T {
	written := k.own.list(func(o T) bool { return o.GetNamespace() == namespace && k.cluster(o) == cluster })
	// The only error is for an index that does not exist.
	items, _ := k.informer.GetIndexer().ByIndex(byCluster, key(namespace, cluster))
	return merge(items, written)
}

// merge overlays this process's own writes on cached items. Callers must read the writes first:
// a write that is pruned between the two reads has reached the cache by then.
func merge[T Object](items []any, written map[string]write[T]) []T {
	all := make([]T, 0, len(items))
	for _, item := range items {
		object := item.(T)
		w, ok := written[key(object.GetNamespace(), object.GetName())]
		if !ok || w.gone && w.object.GetUID() != object.GetUID() {
			all = append(all, object)
		}
	}
	for _, w := range written {
		if !w.gone {
			all = append(all, w.object)
		}
	}
	slices.SortFunc(all, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all
}

// Enqueue schedules a reconcile of an object.
func (k *Kind[T]) Enqueue(namespace, name string) {
	if k.worker.handle != nil {
		k.runtime.scheduler.add(job{k.worker, cache.NewObjectName(namespace, name)})
	}
}

// Watch calls changed for each change to an object. before is nil for a new object, and after is nil for a deleted one.
// changed must not block.
func (k *Kind[T]) Watch(changed func(before, after T)) {
	k.runtime.starts = append(k.runtime.starts, func(context.Context) error {
		_, err := k.informer.AddEventHandler(eventHandler(changed))
		return err
	})
}

func eventHandler[T Object](changed func(before, after T)) cache.ResourceEventHandler {
	var none T
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { changed(none, item.(T)) },
		UpdateFunc: func(before, after any) { changed(before.(T), after.(T)) },
		DeleteFunc: func(item any) {
			if last, ok := item.(cache.DeletedFinalStateUnknown); ok {
				item = last.Obj
			}
			if object, ok := item.(T); ok {
				changed(object, none)
			}
		},
	}
}

// Index adds an index and returns a function that looks up a namespace's objects by key. Call it before Run.
// Unlike other reads, lookups miss this process's writes until the watch delivers them, which triggers a reconcile anyway.
func (k *Kind[T]) Index(name string, keys func(T) []string) (find func(namespace, value string) []T) {
	k.runtime.starts = append(k.runtime.starts, func(context.Context) error {
		return k.informer.AddIndexers(cache.Indexers{name: func(item any) (all []string, _ error) {
			for _, value := range keys(item.(T)) {
				all = append(all, key(item.(T).GetNamespace(), value))
			}
			return all, nil
		}})
	})
	return func(namespace, value string) []T {
		// The only error is for an index that does not exist yet, and then nothing is cached either.
		items, _ := k.informer.GetIndexer().ByIndex(name, key(namespace, value))
		return merge[T](items, nil)
	}
}

// InNamespace returns the objects of one namespace, sorted by name.
func (k *Kind[T]) InNamespace(namespace string) []T {
	written := k.own.list(func(o T) bool { return o.GetNamespace() == namespace })
	// The only error is for an index that does not exist.
	items, _ := k.informer.GetIndexer().ByIndex(cache.NamespaceIndex, namespace)
	return merge(items, written)
}
