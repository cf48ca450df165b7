package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	listTimeout = 30 * time.Second
	pageSize    = 500
	// initialSyncWait is how long the first caller waits for the cache to fill.
	initialSyncWait = 3 * time.Second
)

// source is one kind of object in a cluster. Only a summary V of each object is cached.
type source[T metav1.Object, V any] struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// summarize returns nil for an object that is of no interest.
	summarize func(T) *V
	// alike reports whether two summaries differ only in ways that no controller cares about.
	alike func(a, b *V) bool
}

// listAll lists from the API server. It returns the summaries by namespace/name, and the list's resourceVersion.
func (s source[T, V]) listAll(ctx context.Context) (map[string]*V, string, error) {
	all := map[string]*V{}
	options := metav1.ListOptions{Limit: pageSize}
	for {
		listing, cancel := context.WithTimeout(ctx, listTimeout)
		page, err := s.list(listing, options)
		cancel()
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			if summary := s.summarize(item.(T)); summary != nil {
				all[cache.MetaObjectToName(item.(T)).String()] = summary
			}
			return nil
		})
		position := page.(metav1.ListInterface)
		options.Continue = position.GetContinue()
		if err != nil || options.Continue == "" {
			return all, position.GetResourceVersion(), err
		}
	}
}

// watchCache lists and watches a source, starting on first use. Unlike an informer, it reports when its data may be stale.
type watchCache[T metav1.Object, V any] struct {
	source[T, V]
	life context.Context
	// changed gets a nil for a new or deleted object, and two nils when anything may have changed.
	changed func(before, after *V)
	start   sync.Once
	tried   chan struct{}

	mu    sync.Mutex
	items map[string]*V
	// problem is nil while items is current.
	problem error
	// interrupt cancels the current list and the watch that follows it. It is nil before the first list.
	interrupt context.CancelCauseFunc
}

func newWatchCache[T metav1.Object, V any](life context.Context, from source[T, V], changed func(before, after *V)) *watchCache[T, V] {
	return &watchCache[T, V]{source: from, life: life, changed: changed, tried: make(chan struct{}), problem: errors.New("it has not answered yet")}
}

func (c *watchCache[T, V]) view(ctx context.Context, read func(map[string]*V)) error {
	c.start.Do(func() {
		go c.run()
		select {
		case <-c.tried:
		case <-ctx.Done():
		case <-time.After(initialSyncWait):
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.problem != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, c.problem)
	}
	read(c.items)
	return nil
}

func (c *watchCache[T, V]) run() {
	tried := sync.OnceFunc(func() { close(c.tried) })
	for pause := time.Duration(0); c.life.Err() == nil; {
		round, interrupt := context.WithCancelCause(c.life)
		c.mu.Lock()
		c.interrupt = interrupt
		c.mu.Unlock()
		items, version, err := c.listAll(round)
		c.replace(items, err)
		tried()
		if err == nil {
			c.follow(round, version)
			pause = 0
		}
		// A list may have succeeded just as the round was interrupted.
		if cause := context.Cause(round); cause != nil {
			c.replace(nil, cause)
		}
		interrupt(nil)
		pause = min(pause+50*time.Millisecond, 5*time.Second)
		select {
		case <-c.life.Done():
		case <-time.After(pause):
		}
	}
	c.replace(nil, c.life.Err())
}

// invalidate makes the cache return cause until it has relisted.
func (c *watchCache[T, V]) invalidate(cause error) {
	c.mu.Lock()
	interrupt := c.interrupt
	c.mu.Unlock()
	if interrupt == nil {
		return
	}
	// Set the error before interrupting, so that a relist always follows and clears it.
	c.replace(nil, cause)
	interrupt(cause)
}

func (c *watchCache[T, V]) replace(items map[string]*V, err error) {
	c.mu.Lock()
	flipped := (c.problem == nil) != (err == nil)
	same := maps.EqualFunc(c.items, items, c.alike)
	c.items, c.problem = items, err
	c.mu.Unlock()
	if flipped || !same {
		c.changed(nil, nil)
	}
}

// follow returns when the watch ends for any reason. The next list shows whether the cluster is still reachable.
func (c *watchCache[T, V]) follow(ctx context.Context, from string) {
	stream, err := c.watch(ctx, metav1.ListOptions{ResourceVersion: from})
	if err != nil {
		return
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return
		}
		var after *V
		if event.Type != watch.Deleted {
			after = c.summarize(object)
		}
		before := c.swap(cache.MetaObjectToName(object).String(), after)
		if before != after && (before == nil || after == nil || !c.alike(before, after)) {
			c.changed(before, after)
		}
	}
}

func (c *watchCache[T, V]) swap(key string, after *V) (before *V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before = c.items[key]
	if after == nil {
		delete(c.items, key)
	} else if c.problem == nil {
		c.items[key] = after
	}
	return before
}
