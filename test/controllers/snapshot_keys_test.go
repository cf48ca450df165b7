package controllers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/s3server"
)

// keptValues returns one field of each Secret that is retained in a namespace for the test's clusters.
func (e *env) keptValues(namespace, field string) (values []string) {
	e.T.Helper()
	selector := v1.LabelKeptKeys + "," + v1.LabelKeptForNamespace + "=" + e.Namespace
	list, err := e.API.Kube.CoreV1().Secrets(namespace).List(e.T.Context(), metav1.ListOptions{LabelSelector: selector})
	e.Must(err)
	for _, secret := range list.Items {
		if value := secret.Data[field]; value != nil {
			values = append(values, string(value))
		}
	}
	slices.Sort(values)
	return values
}

func (e *env) appliedSnapshotKey() string { return e.State("a").Applied.Config.Snapshots.Key }

// deleteNamespaceAndContents synchronously does what the namespace controller would do.
func (e *env) deleteNamespaceAndContents() {
	ctx, core := e.T.Context(), e.API.Kube.CoreV1()
	e.Must(core.Namespaces().Delete(ctx, e.Namespace, metav1.DeleteOptions{}))
	e.Must(core.Secrets(e.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	for _, kind := range []string{"Machine", "Cluster"} {
		e.Must(e.Resource(kind).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
	e.AwaitGone("Cluster", "a")
}

func TestEveryKeyOutlivesTheNamespace(t *testing.T) {
	t.Parallel()
	bucket, e := s3server.Fake(t), withBucketSecret(t)
	e.change(withBucket(bucket, ""))
	folder, keys := e.ownFolder(), []string{e.appliedSnapshotKey(), "z: the key that the user has chosen"}
	e.PutSecret("own", v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: keys[1]})
	e.change(withBucket(bucket, "keySecret: own,"))
	e.deleteNamespaceAndContents()
	awaitObjects(t, bucket, folder+"a-final-", 1)
	if kept := e.keptValues(metav1.NamespaceSystem, v1.SnapshotKey); !slices.Equal(kept, keys) {
		t.Errorf("kept %q, want %q", kept, keys)
	}
	await.Nil(t, func() error {
		events, err := e.API.Kube.CoreV1().Events(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=KeysKept"})
		e.Must(err)
		if !slices.ContainsFunc(events.Items, func(event corev1.Event) bool {
			return strings.Contains(event.Message, "Secret "+e.Namespace+".a-snapshot-key-")
		}) {
			return fmt.Errorf("none of %d events says where the keys are", len(events.Items))
		}
		return nil
	})
}

func TestTheKeyIsRetainedWhenTheBucketWasRemovedFromTheSpecFirst(t *testing.T) {
	t.Parallel()
	e := withBucketSecret(t)
	e.change(withBucket(s3server.Fake(t), ""))
	key := e.appliedSnapshotKey()
	e.change(controlPlaneOf(1, "small"))
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	kept := e.keptValues(metav1.NamespaceSystem, v1.SnapshotKey)
	if !slices.Contains(e.SecretNames(), "a-snapshot-key") || !slices.Equal(kept, []string{key}) {
		t.Errorf("the namespace has %v, and kube-system has %d keys", e.SecretNames(), len(kept))
	}
}

func TestOlderSnapshotsRestoreAfterTheKeyHasChanged(t *testing.T) {
	t.Parallel()
	bucket, e := s3server.Fake(t), withBucketSecret(t)
	const first, second = "the first key, of enough characters", "the second key, of enough characters"
	e.PutSecret("own", v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: first})
	e.change(withBucket(bucket, "keySecret: own,"))
	e.says(0, "snapshot create a older")
	e.PutSecret("own", v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: second})
	e.AwaitEvent("KeysKept: the snapshot key has changed; the one that older snapshots need is kept in Secret a-snapshot-key-")
	if kept := e.keptValues(e.Namespace, v1.SnapshotKey); !slices.Equal(kept, []string{first}) {
		t.Errorf("kept %q", kept)
	}
	e.loseLocalSnapshots()
	e.says(0, "snapshot restore a older --yes")
}

func TestUnneededKeysAreDeletedWithTheCluster(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.PutSecret("own", v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: "the key that the user has chosen"})
	e.change(controlPlaneOf(1, "small") + "snapshots: {keySecret: own}")
	e.AwaitEvent("KeysKept")
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	if names := e.SecretNames(); !slices.Equal(names, []string{"own"}) || len(e.keptValues(metav1.NamespaceSystem, v1.SnapshotKey)) > 0 {
		t.Errorf("the namespace has %v, or kube-system has a key", names)
	}
}

func TestAnOrphansKeysOutliveTheNamespace(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small")+"deletionPolicy: Orphan")
	state := e.State("a")
	e.deleteNamespaceAndContents()
	kubeconfigs, keys := e.keptValues(metav1.NamespaceSystem, v1.KubeconfigKey), e.keptValues(metav1.NamespaceSystem, v1.SnapshotKey)
	if !slices.Equal(kubeconfigs, []string{state.Access.Kubeconfig}) ||
		!slices.Equal(keys, []string{state.Applied.Config.Snapshots.Key}) || len(e.Instances()) != 1 {
		t.Errorf("%d kubeconfigs, %d keys and %d instances are left", len(kubeconfigs), len(keys), len(e.Instances()))
	}
}
