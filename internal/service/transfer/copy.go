package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/drivers/handover"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// annotationCopiedBy holds, on a shared object, the ID of the move that created it.
const annotationCopiedBy = "slipway.dev/copied-by"

func annotate(o object, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, o.GetAnnotations())
	annotations[key] = value
	o.SetAnnotations(annotations)
}

// content is an object without the fields that its management cluster has added. It keeps the labels and annotations.
func content(o object) object {
	bare := o.DeepCopy()
	delete(bare.Object, "status")
	delete(bare.Object, "metadata")
	annotations := o.GetAnnotations()
	for _, key := range []string{handover.AnnotationRequest, handover.AnnotationAnswer, annotationCopiedBy} {
		delete(annotations, key)
	}
	bare.SetNamespace(o.GetNamespace())
	bare.SetName(o.GetName())
	bare.SetLabels(o.GetLabels())
	if len(annotations) > 0 {
		bare.SetAnnotations(annotations)
	}
	return bare
}

// alike compares the user-written content of two objects with the same name.
func alike(a, b object) bool {
	return !slices.ContainsFunc([]string{"spec", "type", "data", "binaryData"}, func(field string) bool {
		return !equality.Semantic.DeepEqual(a.Object[field], b.Object[field])
	})
}

func (p plane) ensureNamespace(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	_, err := p.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = p.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the namespace %s: %w", name, err)
	}
	return nil
}

// create creates the copies that do not exist, after passing each to mark. It points them at the copies of their
// owners, and drops other owners and foreign finalizers, which the target may have nothing to handle.
func (p plane) create(ctx context.Context, objects []object, mark func(object)) error {
	uids := map[types.UID]types.UID{}
	for _, o := range objects {
		if !portable(o) {
			continue
		}
		fresh := content(o)
		if slices.Contains(o.GetFinalizers(), v1.Finalizer) {
			fresh.SetFinalizers([]string{v1.Finalizer})
		}
		for _, owner := range o.GetOwnerReferences() {
			if owner.UID = uids[owner.UID]; owner.UID != "" {
				fresh.SetOwnerReferences(append(fresh.GetOwnerReferences(), owner))
			}
		}
		mark(fresh)
		made, err := p.of(o).Create(ctx, fresh, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		if apierrors.IsAlreadyExists(err) {
			made, err = p.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
		} else if err == nil {
			err = p.keepManagers(ctx, o)
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", describe(o), err)
		}
		uids[o.GetUID()] = made.GetUID()
	}
	return nil
}

// keepManagers restores the field managers of a copy, since a create takes ownership of all fields.
// Otherwise the next apply of a file would not remove the fields that have left it.
func (p plane) keepManagers(ctx context.Context, o object) error {
	managers, err := json.Marshal(o.GetManagedFields())
	if err == nil && len(o.GetManagedFields()) > 0 {
		_, err = p.of(o).Patch(ctx, o.GetName(), types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"managedFields":%s}}`, managers), metav1.PatchOptions{})
	}
	return err
}

// copyStatus gives copies the status of their originals. Without it, a finished Operation would run again.
func (p plane) copyStatus(ctx context.Context, objects []object) error {
	for _, o := range objects {
		if o.Object["status"] == nil || !portable(o) {
			continue
		}
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			made, err := p.find(ctx, o.GetKind(), o.GetNamespace(), o.GetName())
			if made == nil {
				return err
			}
			made.Object["status"] = o.DeepCopy().Object["status"]
			if o.GetDeletionTimestamp() != nil {
				forgetDrain(made)
			}
			// Generations start again.
			unstructured.RemoveNestedField(made.Object, "status", "observedGeneration")
			_, err = p.of(o).UpdateStatus(ctx, made, metav1.UpdateOptions{})
			return err
		})
		if err != nil {
			return fmt.Errorf("copy the status of %s: %w", describe(o), err)
		}
	}
	return nil
}

// forgetDrain makes the copy of a terminating Machine drain again, since its node may have pods by the time that it is deleted.
func forgetDrain(o object) {
	if all, found, _ := unstructured.NestedSlice(o.Object, "status", "conditions"); found {
		_ = unstructured.SetNestedSlice(o.Object, slices.DeleteFunc(all, func(item any) bool {
			condition, _ := item.(map[string]any)
			return condition["type"] == string(v1.ConditionDrained)
		}), "status", "conditions")
	}
}

// conflicts names what blocks a cluster's copy. present is everything in its namespace, and stale is a copy that is about to be deleted.
func conflicts(h holding, present []object, stale holding) (err error) {
	byName := map[string]object{}
	for _, o := range present {
		byName[describe(o)] = o
	}
	for _, o := range stale.own {
		delete(byName, describe(o))
	}
	for _, o := range h.own {
		if byName[describe(o)] != nil {
			err = errors.Join(err, fmt.Errorf("the target has a %s already; delete it there", describe(o)))
		}
	}
	return err
}

// verify compares a copy with its original. The target may have added defaults.
func verify(original, copied holding) (err error) {
	byName := map[string]object{}
	for _, o := range copied.all() {
		byName[describe(o)] = o
	}
	for _, o := range original.all() {
		switch made := byName[describe(o)]; {
		case !portable(o):
		case made == nil:
			err = errors.Join(err, fmt.Errorf("the target lacks %s", describe(o)))
		case slices.Contains(original.shared, o) && !alike(o, made),
			!slices.Contains(original.shared, o) && !equality.Semantic.DeepDerivative(content(o).Object, content(made).Object):
			err = errors.Join(err, fmt.Errorf("%s is not the same in the target", describe(o)))
		}
	}
	if want, got := len(ofKind(original.own, kindMachine)), len(ofKind(copied.own, kindMachine)); want != got {
		err = errors.Join(err, fmt.Errorf("the cluster has %d Machines, and its copy %d", want, got))
	}
	return err
}

// forget deletes a paused cluster's resources so that no controller acts on it. The Cluster, which pauses the others, is deleted last.
func (p plane) forget(ctx context.Context, h holding) error {
	for _, o := range slices.Backward(append([]object{h.cluster}, h.own...)) {
		if err := p.drop(ctx, o); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete %s: %w", describe(o), err)
		}
	}
	return nil
}

func (p plane) drop(ctx context.Context, o object) error {
	api, patch := p.of(o), ""
	switch o.GetKind() {
	case kindMachine:
		// A cache may still show the Machine as terminating when its Cluster has gone.
		patch = fmt.Sprintf(`{"metadata":{"uid":%q,"annotations":{%q:"true"}}}`, o.GetUID(), v1.AnnotationPaused)
	case kindCluster:
		if err := p.dropAppliedGuards(ctx, o); err != nil {
			return err
		}
		patch = fmt.Sprintf(`{"metadata":{"uid":%q},"spec":{"deletionProtection":null}}`, o.GetUID())
	}
	if patch != "" {
		if _, err := api.Patch(ctx, o.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	// A controller would add the finalizer again to an object that is not terminating.
	if err := api.Delete(ctx, o.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.GetUID()))); err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		held, err := api.Get(ctx, o.GetName(), metav1.GetOptions{})
		if err != nil || held.GetUID() != o.GetUID() {
			return err
		}
		held.SetFinalizers(slices.DeleteFunc(held.GetFinalizers(), func(f string) bool { return f == v1.Finalizer }))
		_, err = api.Update(ctx, held, metav1.UpdateOptions{})
		return err
	})
}

// dropAppliedGuards lets a Cluster be deleted whose status still protects it. The guards are in its state, which has been copied.
func (p plane) dropAppliedGuards(ctx context.Context, cluster object) error {
	if protected, _, _ := unstructured.NestedBool(cluster.Object, "status", "appliedGuards", "deletionProtection"); !protected {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"appliedGuards":null}}`, cluster.GetUID())
	_, err := p.of(cluster).Patch(ctx, cluster.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
