// Package lifecycle is the controller runtime, and the only adapter over wrangler. Its caches include the process's own writes.
// Handlers get a context and a private copy of the object. The finalizer is set before they run, and the status is written
// even if they fail.
package lifecycle

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/rancher/lasso/pkg/cache"
	"github.com/rancher/lasso/pkg/controller"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Runtime holds the caches and queues that all controllers share.
type Runtime struct {
	Client *client.Client
	Events *Events
	// Namespace is the only namespace that is watched, or empty for all namespaces.
	Namespace string

	Clusters           *Kind[*v1.Cluster]
	ControlPlanes      *Kind[*v1.ControlPlane]
	MachineDeployments *Kind[*v1.MachineDeployment]
	MachineSets        *Kind[*v1.MachineSet]
	Machines           *Kind[*v1.Machine]
	EtcdSnapshots      *Kind[*v1.EtcdSnapshot]
	Operations         *Kind[*v1.Operation]
	Settings           *Kind[*v1.Setting]
	Secrets            *Secrets
	ConfigMaps         *ConfigMaps

	factory   controller.SharedControllerFactory
	scheduler *scheduler

	// starts run before the caches have synced, and tasks run afterwards.
	starts []func(context.Context) error
	tasks  []func(context.Context)
	synced chan struct{}

	// versions maps a Machine's namespace/name to its reportedVersions.
	versions sync.Map
}

// New returns a Runtime for one namespace, or for all if it is empty. Register
// handlers, watches and tasks, then call Run.
func New(c *client.Client, namespace string) (*Runtime, error) {
	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next} })
	c, err := client.New(config)
	if err != nil {
		return nil, err
	}
	r := &Runtime{Client: c, Namespace: namespace, scheduler: newScheduler(), Events: newEvents(), synced: make(chan struct{})}
	r.Go(r.scheduler.run)

	options := &controller.SharedControllerFactoryOptions{

		SyncOnlyChangedObjects: true,
		CacheOptions:           &cache.SharedCacheFactoryOptions{DefaultNamespace: namespace},
	}

	if r.factory, err = controller.NewSharedControllerFactoryFromConfigWithOptions(c.Config, client.Scheme, options); err != nil {
		return nil, fmt.Errorf("set up the controllers: %w", err)
	}

	r.Clusters = newKind[*v1.Cluster, *v1.ClusterList](r, "Cluster", c.Clusters, func(o *v1.Cluster) string { return o.Name })
	r.ControlPlanes = newKind[*v1.ControlPlane, *v1.ControlPlaneList](r, "ControlPlane", c.ControlPlanes,
		func(o *v1.ControlPlane) string { return o.Spec.ClusterName })
	r.MachineDeployments = newKind[*v1.MachineDeployment, *v1.MachineDeploymentList](r, "MachineDeployment", c.MachineDeployments,
		func(o *v1.MachineDeployment) string { return o.Spec.ClusterName })
	r.MachineSets = newKind[*v1.MachineSet, *v1.MachineSetList](r, "MachineSet", c.MachineSets,
		func(o *v1.MachineSet) string { return o.Spec.ClusterName })
	r.Machines = newKind[*v1.Machine, *v1.MachineList](r, "Machine", c.Machines, func(o *v1.Machine) string { return o.Spec.ClusterName })
	r.EtcdSnapshots = newKind[*v1.EtcdSnapshot, *v1.EtcdSnapshotList](r, "EtcdSnapshot", c.EtcdSnapshots,
		func(o *v1.EtcdSnapshot) string { return o.Spec.ClusterName })
	r.Operations = newKind[*v1.Operation, *v1.OperationList](r, "Operation", c.Operations, func(o *v1.Operation) string { return o.Spec.ClusterName })
	r.Settings = newKind[*v1.Setting, *v1.SettingList](r, "Setting",
		func(string) *gentype.ClientWithList[*v1.Setting, *v1.SettingList] { return c.Settings() }, nil)
	r.Secrets, r.ConfigMaps = newSecrets(r), newConfigMaps(r)
	return r, nil
}

// Go registers a task that starts once the caches have synced, and runs until the Runtime stops.
func (r *Runtime) Go(task func(ctx context.Context)) { r.tasks = append(r.tasks, task) }

// Synced is closed once the caches have synced and the handlers are running.
func (r *Runtime) Synced() <-chan struct{} { return r.synced }

// Run runs the controllers until ctx is canceled, and returns when all handlers and tasks have stopped.
func (r *Runtime) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.Events.start(r.Client)()
	defer r.scheduler.queue.ShutDown()

	err := r.start(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = nil
		}
		cancel()
	} else {
		close(r.synced)
		var tasks sync.WaitGroup
		for _, task := range r.tasks {
			tasks.Go(func() { task(ctx) })
		}
		<-ctx.Done()
		tasks.Wait()
	}

	return err
}

func (r *Runtime) start(ctx context.Context) error {
	for _, start := range r.starts {
		if err := start(ctx); err != nil {
			return err
		}
	}
	// Start ignores ctx while the API server is down.
	started := make(chan error, 1)
	// Wrangler's workers only hand names to the scheduler.
	go func() { started <- r.factory.Start(ctx, 1) }()
	select {
	case <-ctx.Done():
	case err := <-started:
		if err != nil {
			return fmt.Errorf("start the controllers: %w", err)
		}
	}
	return ctx.Err()
}

// Setting returns the value of a Setting resource, or "".
func (r *Runtime) Setting(name string) string {
	if setting, ok := r.Settings.Get("", name); ok {
		return setting.Spec.Value
	}
	return ""
}

// NewDrivers adds the Driver kind. Call it before Run.
// Only the server watches Drivers, so other Runtimes need no RBAC permission for them.
func (r *Runtime) NewDrivers() *Kind[*v1.Driver] {
	api := func(string) *gentype.ClientWithList[*v1.Driver, *v1.DriverList] { return r.Client.Drivers() }
	return newKind[*v1.Driver, *v1.DriverList](r, "Driver", api, nil)
}
