package machinegroup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/text/jsonhash"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// LabelTemplateHash holds the Hash of the template that a MachineSet or a Machine was created from.
	LabelTemplateHash = "slipway.dev/template-hash"
	// annotationInherited records the labels, annotations and in-place fields that a Machine last took from its template.
	annotationInherited = "slipway.dev/inherited"
)

// Hash identifies the fields of a template that cannot change without replacing the machine.
// The API server sorts a config's keys, so equal configs have equal text.
func Hash(template v1.MachineTemplate) string {
	spec := template.Spec
	return jsonhash.Of([]string{
		spec.Driver, string(driverargs.Config(spec.Config)), fmt.Sprint(slices.Sorted(slices.Values(spec.Roles))), spec.Zone,
		template.Metadata.Annotations[v1.AnnotationRestartedAt] + spec.Bootstrap.Secret,
	}).Hex(4)
}

// CopyInPlace copies the fields of a spec that can change without replacing the machine.
func CopyInPlace(to *v1.MachineSpec, from v1.MachineSpec) {
	to.NodeOptions, to.CredentialSecret = *from.NodeOptions.DeepCopy(), from.CredentialSecret
	if to.Bootstrap.Secret != "" {
		to.Bootstrap.Timeout = from.Bootstrap.Timeout
	}
}

// Prepare sets everything that must be stored on a Machine before its driver is called, except for the finalizer.
func (e Env) Prepare(m *v1.Machine) {
	driverargs.EnsureID(&m.ObjectMeta)
	metav1.SetMetaDataLabel(&m.ObjectMeta, v1.LabelCluster, m.Spec.ClusterName)
	cluster, ok := e.Clusters.Get(m.Namespace, m.Spec.ClusterName)
	if ok && m.Annotations[v1.AnnotationClusterID] == "" && cluster.Annotations[v1.AnnotationID] != "" {
		m.Annotations[v1.AnnotationClusterID] = cluster.Annotations[v1.AnnotationID]
	}
	if hooks := &m.Spec.LifecycleHooks.PreTerminate; !slices.ContainsFunc(*hooks, IsLeaveHook) {
		*hooks = append(*hooks, v1.LifecycleHook{Name: v1.LeaveHookName, Owner: v1.LeaveHookOwner})
	}
}

// IsLeaveHook reports whether a hook is the one that blocks a Machine's deletion until it has left its cluster.
func IsLeaveHook(hook v1.LifecycleHook) bool { return hook.Name == v1.LeaveHookName }

// NewMachine returns a Machine for an owner of a kind to create. It needs no further write before its driver is called.
func (e Env) NewMachine(owner metav1.Object, kind, cluster string, template v1.MachineTemplate) *v1.Machine {
	// The name becomes the hostname, so it must be one DNS label of at most 63 characters.
	prefix := strings.ReplaceAll(owner.GetName(), ".", "-")
	m := &v1.Machine{Spec: *template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), Name: prefix[:min(len(prefix), 57)] + "-" + rand.String(5),
		Labels:          map[string]string{v1.LabelCluster: cluster},
		Annotations:     map[string]string{},
		Finalizers:      []string{v1.Finalizer},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, v1.GroupVersion.WithKind(kind))},
	}}
	m.Spec.ClusterName = cluster
	inherit(m, template)
	e.Prepare(m)
	return m
}

type inherited struct {
	Digest      string   `json:"digest"`
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
}

// inherit updates a Machine in place, but only if its template has changed. A direct edit of the Machine lasts until then.
func inherit(m *v1.Machine, template v1.MachineTemplate) (changed bool) {
	var inPlace v1.MachineSpec
	inPlace.Bootstrap = template.Spec.Bootstrap
	CopyInPlace(&inPlace, template.Spec)
	last, next := inherited{}, inherited{
		Digest: jsonhash.Of(v1.MachineTemplate{Metadata: template.Metadata, Spec: inPlace}).Hex(4),
		Labels: slices.Sorted(maps.Keys(template.Metadata.Labels)), Annotations: slices.Sorted(maps.Keys(template.Metadata.Annotations)),
	}
	if json.Unmarshal([]byte(m.Annotations[annotationInherited]), &last) == nil && last.Digest == next.Digest {
		return false
	}
	CopyInPlace(&m.Spec, template.Spec)
	m.Labels = Replace(m.Labels, last.Labels, template.Metadata.Labels)
	m.Annotations = Replace(m.Annotations, last.Annotations, template.Metadata.Annotations)
	record, _ := json.Marshal(next)
	m.Annotations[annotationInherited] = string(record)
	return true
}

// Replace removes the keys that an owner set last time from a shared map, and adds the owner's current entries.
func Replace(all map[string]string, last []string, present map[string]string) map[string]string {
	if all == nil {
		all = map[string]string{}
	}
	for _, key := range last {
		delete(all, key)
	}
	maps.Copy(all, present)
	return all
}

// Propagate applies a template's in-place changes to its Machines.
func (e Env) Propagate(ctx context.Context, machines []*v1.Machine, template v1.MachineTemplate) (err error) {
	for _, m := range machines {
		if m = m.DeepCopy(); inherit(m, template) {
			// The change that caused a conflict triggers another reconcile.
			if _, updateErr := e.Machines.Update(ctx, m); !apierrors.IsConflict(updateErr) && !apierrors.IsNotFound(updateErr) {
				err = errors.Join(err, updateErr)
			}
		}
	}
	return err
}
