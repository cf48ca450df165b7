// Package scopetest gives a test the Scope of one Cluster, on an API server in memory with no controllers.
package scopetest

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/native"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/test/support/memapi"
)

// Now is the time of every Scope. It is noon on a Monday.
var Now = time.Date(2030, time.January, 7, 12, 0, 0, 0, time.UTC)

// Fixture is the Cluster test/a, whose ID is "id". Its state is loaded, and not stored yet.
// The caches are not started, so they hold exactly what is written through them.
type Fixture struct {
	Scope *scope.Scope
	// Engine is registered as native. The machine driver is idle.
	Engine *Engine
	t      *testing.T
}

// New stores a Cluster with a spec in YAML.
func New(t *testing.T, spec string) *Fixture {
	t.Helper()
	f := &Fixture{t: t, Engine: &Engine{Description: native.New(native.Options{}).Info()}}
	api, err := client.New(memapi.New().Config())
	f.Must(err)
	for _, name := range []string{"test", metav1.NamespaceSystem} {
		_, err = api.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		f.Must(err)
	}
	runtime, err := lifecycle.New(api, "")
	f.Must(err)
	registry := drivers.NewRegistry()
	registry.AddEngine(f.Engine)
	registry.AddMachineDriver(MachineDriver{})

	cluster := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: "a", Annotations: map[string]string{v1.AnnotationID: "id"}}}
	f.Must(yaml.UnmarshalStrict([]byte(spec), &cluster.Spec))
	cluster, err = runtime.Clusters.Create(t.Context(), cluster)
	f.Must(err)
	f.Scope = scope.New(runtime, registry, clocktesting.NewFakePassiveClock(Now), cluster.DeepCopy())
	f.Scope.Life = t.Context()
	_, err = f.Scope.LoadState(t.Context())
	f.Must(err)
	return f
}

// Must fails the test on an error.
func (f *Fixture) Must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Edit applies a merge patch in YAML to the Cluster's spec.
func (f *Fixture) Edit(patch string) {
	f.t.Helper()
	text, err := yaml.YAMLToJSON([]byte(patch))
	f.Must(err)
	cluster, err := f.Scope.Runtime.Clusters.Patch(f.t.Context(), "test", "a", []byte(`{"spec":`+string(text)+`}`))
	f.Must(err)
	f.Scope.Cluster.Spec = *cluster.Spec.DeepCopy()
}

// Meta returns the metadata of an object that belongs to the Cluster.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "test", Name: name, Labels: map[string]string{v1.LabelCluster: "a"}, Annotations: map[string]string{}}
}

// Machine returns a provisioned Machine with its leave hook, whose ID is its name.
func Machine(name string, roles ...v1.Role) *v1.Machine {
	m := &v1.Machine{ObjectMeta: Meta(name), Spec: v1.MachineSpec{ClusterName: "a", Roles: roles, ProviderID: "idle://" + name}}
	m.Annotations[v1.AnnotationID] = name
	m.Finalizers = []string{v1.Finalizer}
	m.Spec.Driver = "idle"
	m.Spec.LifecycleHooks.PreTerminate = []v1.LifecycleHook{{Name: v1.LeaveHookName, Owner: v1.LeaveHookOwner}}
	m.Status.Addresses = []v1.Address{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}
	return m
}

// AddMachine stores a Machine with its status.
func (f *Fixture) AddMachine(m *v1.Machine) *v1.Machine {
	f.t.Helper()
	stored, err := f.Scope.Runtime.Machines.Create(f.t.Context(), m)
	f.Must(err)
	stored = stored.DeepCopy()
	stored.Status = m.Status
	stored, err = f.Scope.Runtime.Machines.UpdateStatus(f.t.Context(), stored)
	f.Must(err)
	return stored
}

// AddSecret stores a Secret that was created for the cluster with an ID, or by a person if that is "".
func (f *Fixture) AddSecret(name string, kind corev1.SecretType, clusterID string, data map[string]string) {
	f.t.Helper()
	meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{v1.AnnotationClusterID: clusterID}}
	secrets := f.Scope.Runtime.Client.Kube.CoreV1().Secrets("test")
	_, err := secrets.Create(f.t.Context(), &corev1.Secret{ObjectMeta: meta, Type: kind, StringData: data}, metav1.CreateOptions{})
	f.Must(err)
}

// Secrets returns the Secrets of a namespace by name.
func (f *Fixture) Secrets(namespace string) map[string]corev1.Secret {
	f.t.Helper()
	list, err := f.Scope.Runtime.Client.Kube.CoreV1().Secrets(namespace).List(f.t.Context(), metav1.ListOptions{})
	f.Must(err)
	byName := map[string]corev1.Secret{}
	for _, secret := range list.Items {
		byName[secret.Name] = secret
	}
	return byName
}

// Reasons returns the reasons of an outcome's waits, separated by spaces.
func Reasons(out scope.Outcome) (reasons string) {
	for i, wait := range out.Waits {
		if i > 0 {
			reasons += " "
		}
		reasons += wait.Reason
	}
	return reasons
}

// MachineDriver only describes itself.
type MachineDriver struct{ drivers.MachineDriver }

// Info names it idle.
func (MachineDriver) Info() drivers.Info {
	return drivers.Info{Name: "idle", ConfigSchema: json.RawMessage(`{}`)}
}

// Engine is a Planner, an Operator and a Snapshotter that records its calls and gives the answers in its fields.
type Engine struct {
	Description drivers.Info
	Result      drivers.Result
	Observation drivers.Observation
	Actions     []v1.Action
	Err         error
	// OnCall, if set, runs at the start of each call that changes something.
	OnCall func()

	// Calls names those calls, and Last is the request of the last.
	Calls []string
	Last  drivers.Request
}

func (e *Engine) call(method string, r drivers.Request) (drivers.Result, error) {
	if e.OnCall != nil {
		e.OnCall()
	}
	e.Calls = append(e.Calls, method)
	e.Last = r
	return e.Result, e.Err
}

// Info returns the Description.
func (e *Engine) Info() drivers.Info { return e.Description }

// Create is recorded.
func (e *Engine) Create(_ context.Context, r drivers.Request) (drivers.Result, error) {
	return e.call("Create", r)
}

// Update is recorded.
func (e *Engine) Update(_ context.Context, r drivers.Request) (drivers.Result, error) {
	return e.call("Update", r)
}

// Remove is recorded.
func (e *Engine) Remove(_ context.Context, r drivers.Request) (drivers.Result, error) {
	return e.call("Remove", r)
}

// Maintain is recorded.
func (e *Engine) Maintain(_ context.Context, r drivers.Request) (drivers.Result, error) {
	return e.call("Maintain", r)
}

// Operate is recorded.
func (e *Engine) Operate(_ context.Context, r drivers.Request, _ drivers.Operation) (drivers.Result, error) {
	return e.call("Operate", r)
}

// Snapshot is recorded.
func (e *Engine) Snapshot(_ context.Context, r drivers.Request, _ string) (drivers.Progress, error) {
	result, err := e.call("Snapshot", r)
	return result.Progress, err
}

// DeleteSnapshot is recorded.
func (e *Engine) DeleteSnapshot(_ context.Context, r drivers.Request, _ string) error {
	_, err := e.call("DeleteSnapshot", r)
	return err
}

// Observe returns the Observation.
func (e *Engine) Observe(context.Context, drivers.Request) (drivers.Observation, error) {
	return e.Observation, e.Err
}

// Plan returns the Actions.
func (e *Engine) Plan(context.Context, drivers.Request) ([]v1.Action, error) { return e.Actions, e.Err }
