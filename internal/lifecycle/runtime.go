// Package lifecycle is the one adapter over wrangler. It gives controllers
// caches that include their own writes, and handlers with a context, a private
// copy of the object, the finalizer set first and status written also on error.
package lifecycle

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rancher/lasso/pkg/cache"
	"github.com/rancher/lasso/pkg/controller"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/gentype"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/internal/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Handlers mostly wait for a driver or a node, so there are many more of them than cores.
const workers = 32

// Runtime holds the caches and queues that all controllers share.
type Runtime struct {
	Client *client.Client
	Events record.EventRecorder
	// Namespace is the only one that is served, or empty.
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

	factory     controller.SharedControllerFactory
	broadcaster record.EventBroadcaster
	// starts run before the caches fill, tasks after.
	starts []func(context.Context) error
	tasks  []func(context.Context)
	synced chan struct{}
	// working is held for reading by each handler, so that Run can wait for them all.
	working sync.RWMutex
}

// New returns a Runtime for one namespace, or for all if it is empty. Register
// handlers, watches and tasks, then call Run.
func New(c *client.Client, namespace string) (*Runtime, error) {
	r := &Runtime{Client: c, Namespace: namespace, broadcaster: record.NewBroadcaster(), synced: make(chan struct{})}
	r.Events = r.broadcaster.NewRecorder(client.Scheme, corev1.EventSource{Component: "slipway"})

	options := &controller.SharedControllerFactoryOptions{
		KindRateLimiter:        map[schema.GroupVersionKind]workqueue.TypedRateLimiter[any]{},
		SyncOnlyChangedObjects: true,
		CacheOptions:           &cache.SharedCacheFactoryOptions{DefaultNamespace: namespace},
	}
	for kind := range client.Scheme.KnownTypes(v1.GroupVersion) {
		options.KindRateLimiter[v1.GroupVersion.WithKind(kind)] = newErrorDelay[any]()
	}
	var err error
	if r.factory, err = controller.NewSharedControllerFactoryFromConfigWithOptions(c.Config, client.Scheme, options); err != nil {
		return nil, fmt.Errorf("set up the controllers: %w", err)
	}

	r.Clusters = newKind[*v1.Cluster, *v1.ClusterList](r, "Cluster", c.Clusters, func(o *v1.Cluster) string { return o.Name })
	r.ControlPlanes = newKind[*v1.ControlPlane, *v1.ControlPlaneList](r, "ControlPlane", c.ControlPlanes, func(o *v1.ControlPlane) string { return o.Spec.ClusterName })
	r.MachineDeployments = newKind[*v1.MachineDeployment, *v1.MachineDeploymentList](r, "MachineDeployment", c.MachineDeployments, func(o *v1.MachineDeployment) string { return o.Spec.ClusterName })
	r.MachineSets = newKind[*v1.MachineSet, *v1.MachineSetList](r, "MachineSet", c.MachineSets, func(o *v1.MachineSet) string { return o.Spec.ClusterName })
	r.Machines = newKind[*v1.Machine, *v1.MachineList](r, "Machine", c.Machines, func(o *v1.Machine) string { return o.Spec.ClusterName })
	r.EtcdSnapshots = newKind[*v1.EtcdSnapshot, *v1.EtcdSnapshotList](r, "EtcdSnapshot", c.EtcdSnapshots, func(o *v1.EtcdSnapshot) string { return o.Spec.ClusterName })
	r.Operations = newKind[*v1.Operation, *v1.OperationList](r, "Operation", c.Operations, func(o *v1.Operation) string { return o.Spec.ClusterName })
	r.Settings = newKind[*v1.Setting, *v1.SettingList](r, "Setting", func(string) *gentype.ClientWithList[*v1.Setting, *v1.SettingList] { return c.Settings() }, nil)
	r.Secrets = newSecrets(r)
	return r, nil
}

// newErrorDelay spaces the retries of a handler that returns errors.
func newErrorDelay[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](50*time.Millisecond, time.Minute)
}

// Go registers a task that runs once the caches are full, until the Runtime stops.
func (r *Runtime) Go(task func(ctx context.Context)) { r.tasks = append(r.tasks, task) }

// Synced is closed once the caches are full and the handlers run.
func (r *Runtime) Synced() <-chan struct{} { return r.synced }

// Run works until ctx ends, and returns when no handler or task runs any more.
func (r *Runtime) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: r.Client.Kube.CoreV1().Events("")})
	defer r.broadcaster.Shutdown()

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
	r.working.Lock()
	defer r.working.Unlock()
	return err
}

func (r *Runtime) start(ctx context.Context) error {
	for _, start := range r.starts {
		if err := start(ctx); err != nil {
			return err
		}
	}
	// While the API server is down, Start does not heed ctx.
	started := make(chan error, 1)
	go func() { started <- r.factory.Start(ctx, workers) }()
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
