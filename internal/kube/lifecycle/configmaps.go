package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ConfigMaps caches the ConfigMaps that a spec can name, and no others.
type ConfigMaps struct {
	runtime  *Runtime
	informer cache.SharedIndexInformer
	// Assumed overrides the stored ConfigMaps of the same names, for a dry run. Set it before the first use.
	Assumed []*corev1.ConfigMap
}

func newConfigMaps(r *Runtime) *ConfigMaps {
	return &ConfigMaps{runtime: r, informer: informers.NewFilteredConfigMapInformer(r.Client.Kube, r.Namespace, 0, nil, func(o *metav1.ListOptions) {
		o.LabelSelector = v1.LabelConfig + "=true"
	})}
}

// Get returns a ConfigMap that has the config label. The object is shared, so callers must not modify it.
// A missing or unlabelled ConfigMap is reported as ErrNoSecret, because callers wait for it as they do for a Secret.
func (c *ConfigMaps) Get(ctx context.Context, namespace, name string) (found *corev1.ConfigMap, err error) {
	if i := slices.IndexFunc(c.Assumed, func(a *corev1.ConfigMap) bool { return a.Namespace == namespace && a.Name == name }); i >= 0 {
		found = c.Assumed[i]
	} else if item, exists, _ := c.informer.GetStore().GetByKey(key(namespace, name)); exists {
		found = item.(*corev1.ConfigMap)
	} else {
		found, err = c.runtime.Client.Kube.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err), err == nil && found.Labels[v1.LabelConfig] != "true":
		return nil, noSecretError{fmt.Sprintf("there is no ConfigMap %q with the label %s=true in namespace %s", name, v1.LabelConfig, namespace)}
	case err != nil:
		return nil, fmt.Errorf("read ConfigMap %q: %w", name, err)
	}
	return found, nil
}

// Watch starts the cache and calls changed for each change. Call it only once. changed must not block.
func (c *ConfigMaps) Watch(changed func(namespace, name string)) {
	c.runtime.starts = append(c.runtime.starts, func(ctx context.Context) error {
		_, err := c.informer.AddEventHandler(eventHandler(func(before, after *corev1.ConfigMap) {
			object := cmp.Or(after, before)
			changed(object.Namespace, object.Name)
		}))
		go c.informer.RunWithContext(ctx)
		return err
	})
}
