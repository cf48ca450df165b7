package service

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/plugins"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Plugins manages the Drivers that are not built in.
type Plugins struct{ writer }

// Drivers returns the built-in drivers and a management cluster's plugins, for checking specs and
// reaching nodes. No plugin is run. With an error it has the built-in ones alone.
func Drivers(ctx context.Context, c *client.Client, dir home.Dir) (*drivers.Registry, error) {
	registry := builtin.New(ctx, builtin.Options{Home: dir, Management: c, Clock: clock.RealClock{}}).Registry
	return registry, plugins.Catalog(ctx, registry, c, "")
}

// Put registers a plugin, or a new version of one. It keeps the other fields that an admin has set on an existing Driver.
func (p Plugins) Put(ctx context.Context, name string, spec v1.DriverSpec) error {
	if plugins.Builtin(builtin.Catalog(), name) {
		return Refuse(ErrInvalid, "%s is a built-in driver; choose another name with --name", name)
	}
	driver := &v1.Driver{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	_, err := p.caller.Drivers().Create(ctx, driver, metav1.CreateOptions{FieldManager: p.manager})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	spec.Active = new(true)
	patch, err := json.Marshal(map[string]v1.DriverSpec{"spec": spec})
	if err == nil {
		_, err = p.caller.Drivers().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: p.manager})
	}
	return err
}

// Removable reads a Driver, and refuses one that is built in or that a cluster uses.
func (p Plugins) Removable(ctx context.Context, name string) (*v1.Driver, error) {
	driver, err := p.caller.Drivers().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if driver.Spec.Builtin {
		return nil, Refuse(ErrInvalid, "driver %s is built in", name)
	}
	clusters, clustersErr := p.caller.Clusters("").List(ctx, metav1.ListOptions{})
	machines, machinesErr := p.caller.Machines("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(clustersErr, machinesErr); err != nil {
		return nil, err
	}
	users := slices.Concat(plugins.Users(name, pointers(clusters.Items), pointers(machines.Items)))
	if len(users) > 0 && driver.Status.SHA256 != "" {
		return nil, Refuse(ErrState, "driver %s is in use; first delete the clusters %s", name, conditions.List(users, ", "))
	}
	return driver, nil
}

func pointers[T v1.Cluster | v1.Machine](items []T) (all []*T) {
	for i := range items {
		all = append(all, &items[i])
	}
	return all
}
