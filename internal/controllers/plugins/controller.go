package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/drivers/kontainer"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/sys/buildinfo"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

type controller struct {
	machinegroup.Env
	kind  *lifecycle.Kind[*v1.Driver]
	store blobs.Dir
	life  context.Context

	mu          sync.Mutex
	plugins     map[string]*managed
	supervisors sync.WaitGroup
}

type managed struct {
	*plugin
	// stop is nil until its supervisor runs.
	stop context.CancelFunc
	// announced is the plugin's state as of the last time that its clusters were enqueued.
	announced string
}

// Register adds the Driver controller. The plugins that have described themselves to an earlier server are in the registry
// when it returns, so that no other controller takes one that is still starting for unknown. They run until ctx ends.
func Register(ctx context.Context, env machinegroup.Env, store blobs.Dir) error {
	c := &controller{Env: env, kind: env.NewDrivers(), store: store, life: ctx, plugins: map[string]*managed{}}
	known, err := env.Client.Drivers().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Drivers: %w", err)
	}
	for i := range known.Items {
		if d := &known.Items[i]; !d.Spec.Builtin && !Builtin(c.Drivers, d.Name) {
			c.manage(d)
		}
	}
	builtins := env.NewQueue("builtin-drivers", c.listBuiltin)
	for _, info := range slices.Concat(c.Drivers.Engines(), c.Drivers.MachineDrivers()) {
		builtins.Enqueue("", info.Name)
	}
	c.kind.Handle(lifecycle.Handlers[*v1.Driver]{Change: c.change, Remove: c.remove, Gone: func(_, name string) {
		c.forget(name)
		builtins.Enqueue("", name)
	}})
	env.Go(func(ctx context.Context) {
		<-ctx.Done()
		c.mu.Lock()
		for _, p := range c.plugins {
			p.halt()
		}
		c.plugins = nil
		c.mu.Unlock()
		c.supervisors.Wait()
	})
	return nil
}

func (c *controller) listBuiltin(ctx context.Context, _, name string) (lifecycle.Result, error) {
	if _, listed := c.kind.Get("", name); listed || !Builtin(c.Drivers, name) {
		return lifecycle.Result{}, nil
	}
	_, err := c.kind.Create(ctx, &v1.Driver{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.DriverSpec{Builtin: true}})
	if apierrors.IsAlreadyExists(err) {
		err = nil
	}
	return lifecycle.Result{}, err
}

// manage returns a Driver's plugin, which starts from what the status says. It returns nil once the server is stopping.
func (c *controller) manage(d *v1.Driver) *managed {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, ok := c.plugins[d.Name]; ok || c.plugins == nil {
		return p
	}
	p := &managed{plugin: &plugin{
		name: d.Name, wake: make(chan struct{}, 1), down: errStarting,
		good: source{d.Status.URL, d.Status.SHA256}, described: recall(d.Status),
	}}
	if d.Spec.Protocol == v1.ProtocolKontainerEngine {
		p.operations = kontainer.New(c.life, p.admitOperation, c.Workloads)
	}
	p.configure(d.Spec)
	if p.described == (description{}) {
		c.Drivers.Await(d.Name, errStarting.Error())
	} else {
		enter(c.Drivers, c.Client, d.Name, p.described, p.link, p.operations)
	}
	c.plugins[d.Name] = p
	return p
}

func (c *controller) supervise(p *managed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.stop != nil || c.plugins == nil {
		return
	}
	var ctx context.Context
	ctx, p.stop = context.WithCancel(c.life)
	s := &supervisor{plugin: p.plugin, store: c.store, changed: func() { c.kind.Enqueue("", p.name) }}
	s.adopt = func(d description) error {
		engines, machines := c.users(p.name)
		losesEngine := d.engine == nil && len(engines) > 0 && p.described.engine != nil
		losesMachines := d.machine == nil && len(machines) > 0 && p.described.machine != nil
		if losesEngine || losesMachines {
			return errors.New("it lacks an engine or a machine driver that clusters use")
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() == nil {
			enter(c.Drivers, c.Client, p.name, d, p.link, p.operations)
		}
		return ctx.Err()
	}
	c.supervisors.Go(func() { s.run(ctx) })
}

func (p *managed) halt() {
	if p.stop != nil {
		p.stop()
	}
	if p.operations != nil {
		p.operations.Close()
	}
}

func (c *controller) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, ok := c.plugins[name]; ok {
		p.halt()
		delete(c.plugins, name)
		c.Drivers.Replace(name, nil, nil)
		c.wake(name)
	}
}

func (c *controller) change(_ context.Context, d *v1.Driver) (lifecycle.Result, error) {
	d.Status.ObservedGeneration = d.Generation
	var secrets redact.Set
	set := func(kind, reason string, problem error) {
		if problem == nil {
			conditions.Set(&d.Status.Conditions, d.Generation, kind, true, kind, "")
		} else {
			conditions.Set(&d.Status.Conditions, d.Generation, kind, false, reason, secrets.Text(problem.Error()))
		}
	}
	switch builtin := Builtin(c.Drivers, d.Name); {
	case builtin && !d.Spec.Builtin:
		set(v1.ConditionReady, "Conflict", errors.New("a built-in driver has this name; give the plugin another"))
		return lifecycle.Result{}, nil
	case builtin:
		describeDrivers(lookUp(c.Drivers, d.Name)).report(&d.Status)
		d.Status.Version = buildinfo.Version()
		set(v1.ConditionReady, "", nil)
		return lifecycle.Result{}, nil
	case d.Spec.Builtin:
		set(v1.ConditionReady, "Unknown", errors.New("this server has no such built-in driver, or has it switched off"))
		return lifecycle.Result{}, nil
	}
	p := c.manage(d)
	if p == nil {
		return lifecycle.Result{}, nil
	}
	p.configure(d.Spec)
	c.supervise(p)

	p.mu.Lock()
	good, described, down, refused := p.good, p.described, p.down, p.refused
	d.Status.SHA256, d.Status.URL, d.Status.Restarts = good.sha256, good.url, p.restarts
	p.mu.Unlock()
	described.report(&d.Status)
	if !active(d.Spec) {
		down = errInactive
	} else if errors.Is(down, errInactive) || good.sha256 == "" && refused == nil {
		down = errStarting
	}
	set(v1.ConditionReady, cmp.Or(map[error]string{errStarting: "Starting", errInactive: "Inactive"}[known(down)], "Failed"), down)
	switch {
	case good.sha256 == d.Spec.SHA256:
		set(v1.ConditionUpdated, "", nil)
	case refused != nil:
		set(v1.ConditionUpdated, "Failed", refused)
	default:
		set(v1.ConditionUpdated, "Starting", cmp.Or(known(down), errStarting))
	}
	if news := fmt.Sprint(good, down); news != p.announced {
		p.announced = news
		if good.sha256 == "" {
			c.Drivers.Await(d.Name, secrets.Text(down.Error()))
		}
		c.wake(d.Name)
	}
	return lifecycle.Result{}, nil
}

// known returns err if it is an expected state and not a failure. Otherwise it returns nil.
func known(err error) error {
	if errors.Is(err, errStarting) || errors.Is(err, errInactive) {
		return err
	}
	return nil
}

// remove keeps the plugin running for as long as anything needs it. A plugin that never started has created nothing.
func (c *controller) remove(ctx context.Context, d *v1.Driver) (lifecycle.Result, error) {
	engines, machines := c.users(d.Name)
	if d.Spec.Builtin || Builtin(c.Drivers, d.Name) || d.Status.SHA256 == "" || len(engines)+len(machines) == 0 {
		c.forget(d.Name)
		return lifecycle.Result{Removed: true}, nil
	}
	// Everyone may read a Driver, so it does not name other tenants' clusters.
	const message = "it is removed once nothing uses it; `slipway driver remove` lists what uses it"
	conditions.Set(&d.Status.Conditions, d.Generation, v1.ConditionWaiting, true, "InUse", message)
	_, err := c.change(ctx, d)
	return lifecycle.Result{After: 2 * time.Second}, err
}

func (c *controller) users(name string) (engines, machines []string) {
	return Users(name, c.Clusters.List(), c.Machines.List())
}

// Users lists, as namespace/name, the clusters that need a driver as their engine and those that need it for machines.
func Users(driver string, clusters []*v1.Cluster, all []*v1.Machine) (engines, machines []string) {
	usesDriver := func(m v1.MachineConfig) bool { return m.Driver == driver }
	for _, cluster := range clusters {
		if name := cluster.Namespace + "/" + cluster.Name; cluster.Spec.Engine.Driver == driver {
			engines = append(engines, name)
		} else if slices.Contains(cluster.Status.Infrastructure, driver) || slices.ContainsFunc(cluster.Spec.Machines(), usesDriver) {
			machines = append(machines, name)
		}
	}
	for _, m := range all {
		if m.Spec.Driver == driver {
			machines = append(machines, m.Namespace+"/"+m.Spec.ClusterName)
		}
	}
	slices.Sort(machines)
	return engines, slices.Compact(machines)
}

// wake enqueues every resource that may be waiting for a driver.
func (c *controller) wake(name string) {
	engines, machines := c.users(name)
	for _, key := range slices.Concat(engines, machines) {
		namespace, cluster, _ := strings.Cut(key, "/")
		c.Clusters.Enqueue(namespace, cluster)
	}
	wakeParts(c.Machines, name, func(m *v1.Machine) string { return m.Spec.Driver })
	wakeParts(c.MachineSets, name, func(s *v1.MachineSet) string { return s.Spec.Template.Spec.Driver })
	wakeParts(c.MachineDeployments, name, func(d *v1.MachineDeployment) string { return d.Spec.Template.Spec.Driver })
	wakeParts(c.ControlPlanes, name, func(p *v1.ControlPlane) string { return p.Spec.Template.Spec.Driver })
}

func wakeParts[T lifecycle.Object](kind *lifecycle.Kind[T], name string, driver func(T) string) {
	for _, part := range kind.List() {
		if driver(part) == name {
			kind.Enqueue(part.GetNamespace(), part.GetName())
		}
	}
}
