package service

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Update is a change to one object.
type Update struct {
	Object *unstructured.Unstructured
	Gone   bool
}

// Watch returns all that the queries select, and then its changes until ctx ends. It
// calls lost if a watch on the management cluster ends; the caller then starts again.
func (l Lister) Watch(ctx context.Context, queries []Query, each func(*unstructured.Unstructured), lost func()) (<-chan Update, error) {
	updates := make(chan Update, 64)
	for _, q := range queries {
		scopes, err := l.scopes(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, scope := range scopes {
			changes, err := l.listAndWatch(ctx, q, scope, each)
			if err != nil {
				return nil, err
			}
			go func() {
				defer lost()
				defer changes.Stop()
				for change := range changes.ResultChan() {
					object, ok := change.Object.(*unstructured.Unstructured)
					if !ok || change.Type == watch.Error {
						return
					}
					if !q.matches(object) {
						continue
					}
					select {
					case updates <- Update{object, change.Type == watch.Deleted}:
					case <-ctx.Done():
						return
					}
				}
			}()
		}
	}
	return updates, nil
}

func (l Lister) listAndWatch(ctx context.Context, q Query, scope string, each func(*unstructured.Unstructured)) (watch.Interface, error) {
	api, options := Resource(l.access.caller, q.Kind, scope), metav1.ListOptions{LabelSelector: q.LabelSelector}
	switch {
	case q.Cluster == "":
	case q.Kind == "Cluster":
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", q.Cluster).String()
	case q.Kind == "Machine" && q.LabelSelector == "":
		options.LabelSelector = labels.Set{v1.LabelCluster: q.Cluster}.String()
	}
	for page := options; ; {
		page.Limit = chunk
		list, err := api.List(ctx, page)
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			if q.matches(&list.Items[i]) {
				each(&list.Items[i])
			}
		}
		if page.Continue = list.GetContinue(); page.Continue == "" {
			options.ResourceVersion = list.GetResourceVersion()
			return api.Watch(ctx, options)
		}
	}
}
