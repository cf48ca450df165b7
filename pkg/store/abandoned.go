package store

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// AbandonedLabel marks the ConfigMaps that list what may remain of an abandoned cluster. Its value is the format's version.
const AbandonedLabel = "slipway.dev/abandoned"

// RecordAbandoned notes one thing that may remain of a cluster, in the ConfigMap
// <cluster>-abandoned-<id>. If the cluster's namespace is being deleted, the
// record is stored in kube-system, so that it outlives the namespace.
func RecordAbandoned(ctx context.Context, kube kubernetes.Interface, cluster drivers.Ref, key, text string) error {
	space, err := kube.CoreV1().Namespaces().Get(ctx, cluster.Namespace, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("record what may remain of %s: %w", cluster, err)
	}
	name, maps := AbandonedRecordName(cluster), kube.CoreV1().ConfigMaps(cluster.Namespace)
	if space.DeletionTimestamp != nil {
		name, maps = cluster.Namespace+"."+name, kube.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultBackoff, raced, func() error {
		record, err := maps.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = maps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{AbandonedLabel: "1", v1.LabelCluster: cluster.Name}},
				Data:       map[string]string{key: text},
			}, metav1.CreateOptions{})
			return err
		}
		if err != nil {
			return err
		}
		if record.Data == nil {
			record.Data = map[string]string{}
		}
		record.Data[key] = text
		_, err = maps.Update(ctx, record, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("record what may remain of %s: %w", cluster, err)
	}
	return nil
}

// AbandonedRecordName names a cluster's record.
func AbandonedRecordName(cluster drivers.Ref) string {
	if len(validation.IsDNS1123Label(cluster.ID)) > 0 {
		return cluster.Name + "-abandoned"
	}
	return cluster.Name + "-abandoned-" + cluster.ID
}
