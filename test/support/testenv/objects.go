package testenv

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/await"
)

// Resource returns the client of a kind in the test's namespace.
func (e *Env) Resource(kind string) dynamic.ResourceInterface {
	kinds, err := manifest.Kinds()
	e.Must(err)
	if !kinds[kind].Namespaced {
		return e.API.Dynamic.Resource(kinds[kind].Resource)
	}
	return e.API.Dynamic.Resource(kinds[kind].Resource).Namespace(e.Namespace)
}

// TryApply applies one of Slipway's resources as kubectl would, without Slipway's own validation. spec is YAML.
func (e *Env) TryApply(kind, name, spec string) error {
	text, err := yaml.YAMLToJSON([]byte(spec))
	if err != nil {
		return err
	}
	objects, err := workload.ParseObjects(fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q}, "spec": %s}`, v1.GroupVersion, kind, name, text))
	if err == nil {
		_, err = e.Resource(kind).Apply(e.T.Context(), name, objects[0], metav1.ApplyOptions{FieldManager: "test", Force: true})
	}
	return err
}

// Apply is like TryApply, but fails the test on an error.
func (e *Env) Apply(kind, name, spec string) {
	e.T.Helper()
	e.Must(e.TryApply(kind, name, spec))
}

// Patch applies a merge patch, given as YAML.
func (e *Env) Patch(kind, name, patch string, subresource ...string) {
	e.T.Helper()
	text, err := yaml.YAMLToJSON([]byte(patch))
	e.Must(err)
	_, err = e.Resource(kind).Patch(e.T.Context(), name, types.MergePatchType, text, metav1.PatchOptions{}, subresource...)
	e.Must(err)
}

// Delete starts the deletion of an object.
func (e *Env) Delete(kind, name string) {
	e.T.Helper()
	e.Must(e.Resource(kind).Delete(e.T.Context(), name, metav1.DeleteOptions{}))
}

// AwaitGone waits until an object does not exist.
func (e *Env) AwaitGone(kind, name string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		object, err := e.Resource(kind).Get(e.T.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		return fmt.Errorf("%s %s is still there: %v", kind, name, object.Object["status"])
	})
}

// PutSecret creates or replaces a Secret.
func (e *Env) PutSecret(name string, kind corev1.SecretType, data map[string]string) {
	e.T.Helper()
	secrets, secret := e.API.Kube.CoreV1().Secrets(e.Namespace), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: kind, StringData: data}
	_, err := secrets.Create(e.T.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(e.T.Context(), secret, metav1.UpdateOptions{})
	}
	e.Must(err)
}

// SecretNames lists the namespace's Secrets.
func (e *Env) SecretNames() (names []string) {
	e.T.Helper()
	list, err := e.API.Kube.CoreV1().Secrets(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Must(err)
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	return names
}

// Cluster reads a Cluster.
func (e *Env) Cluster(name string) *v1.Cluster {
	e.T.Helper()
	cluster, err := e.API.Clusters(e.Namespace).Get(e.T.Context(), name, metav1.GetOptions{})
	e.Must(err)
	return cluster
}

// State reads a cluster's stored state.
func (e *Env) State(name string) *store.Record {
	e.T.Helper()
	record, err := store.New(e.API.Kube.CoreV1()).Load(e.T.Context(), e.Namespace, name)
	e.Must(err)
	return record
}

// Await waits until a Cluster's status is current, has the given phase, and has a message that contains the text.
func (e *Env) Await(name string, phase v1.ClusterPhase, text string) (cluster *v1.Cluster) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		cluster = e.Cluster(name)
		if s := cluster.Status; s.ObservedGeneration < cluster.Generation || s.Phase != phase || !strings.Contains(s.Message, text) {
			return fmt.Errorf("want %s with %q; cluster %s is %s: %s", phase, text, name, s.Phase, s.Message)
		}
		return nil
	})
	return cluster
}

// Machines lists the Machines whose names start with a prefix.
func (e *Env) Machines(prefix string) []v1.Machine {
	e.T.Helper()
	list, err := e.API.Machines(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Must(err)
	return slices.DeleteFunc(list.Items, func(m v1.Machine) bool { return !strings.HasPrefix(m.Name, prefix) })
}

// Names lists the names of the Machines that start with a prefix.
func (e *Env) Names(prefix string) (names []string) {
	e.T.Helper()
	for _, m := range e.Machines(prefix) {
		names = append(names, m.Name)
	}
	return names
}

// Events lists the namespace's events, each as "reason: message".
func (e *Env) Events() (lines []string) {
	e.T.Helper()
	list, err := e.API.Kube.CoreV1().Events(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Must(err)
	for _, event := range list.Items {
		lines = append(lines, event.Reason+": "+event.Message)
	}
	return lines
}

// AwaitEvent waits for an event whose line contains the text.
func (e *Env) AwaitEvent(text string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		if all := strings.Join(e.Events(), "\n"); !strings.Contains(all, text) {
			return fmt.Errorf("no event has %q:\n%s", text, all)
		}
		return nil
	})
}

// Simulate inspects or changes a cluster's simulated machines.
func (e *Env) Simulate(name string, edit func(*simulation.Cluster)) {
	e.T.Helper()
	e.Must(e.World.Edit(driverargs.Ref(e.Cluster(name)), func(c *simulation.Cluster) error {
		edit(c)
		return nil
	}))
}

// Instances lists all simulated machines.
func (e *Env) Instances() []simulation.Machine {
	e.T.Helper()
	all, err := e.World.Machines()
	e.Must(err)
	return all
}
