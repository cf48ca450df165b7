package upkeep

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
)

// watchChanges yields after any resource of the kinds in a backup has changed. It calls lost once it may miss a change.
func watchChanges(ctx context.Context, api *client.Client, lost func()) (<-chan struct{}, error) {
	kinds, err := manifest.Kinds()
	if err != nil {
		return nil, err
	}
	resources, err := metadata.NewForConfig(api.Config)
	if err != nil {
		return nil, err
	}
	changes := make(chan struct{}, 1)
	for _, kind := range kinds {
		present, err := resources.Resource(kind.Resource).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return nil, err
		}
		events, err := resources.Resource(kind.Resource).Watch(ctx, metav1.ListOptions{ResourceVersion: present.ResourceVersion})
		if err != nil {
			return nil, err
		}
		go func() {
			defer lost()
			defer events.Stop()
			for event := range events.ResultChan() {
				if event.Type == watch.Error {
					return
				}
				select {
				case changes <- struct{}{}:
				default:
				}
			}
		}()
	}
	return changes, nil
}
