package snapshots

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// recreate creates the Cluster and its Secrets from a snapshot. The Cluster is marked as initialized, so it waits for the restore.
func (c commands) recreate(ctx context.Context, request v1.OperationSpec, from *bucketOptions, key string) (*target.Target, error) {
	name := request.ClusterName
	bucket, err := from.open(name)
	if err != nil || key == "" {
		return nil, cmp.Or(err, exit.Usage(errors.New("--from needs --key-file")))
	}
	to, err := c.flags.Connect()
	if err != nil {
		return nil, err
	}
	var read *snapshot.Reader
	var sealed struct{ Recovery drivers.Recovery }
	present, presentErr := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	presentID := ""
	if presentErr == nil {
		presentID = present.Annotations[v1.AnnotationID]
	}
	err = c.ui.Steps.Run("Verifying "+request.Snapshot+" in "+from.url, func() error {
		found, err := findInBucket(ctx, bucket, request.Snapshot, key, presentID)
		if err != nil {
			return err
		}
		err = bucket.ReadObject(ctx, found.Object, func(content io.Reader) (err error) {
			read, err = snapshot.Verify(content, key)
			return err
		})
		if err == nil {
			sealed, err = snapshot.Unseal[struct{ Recovery drivers.Recovery }](key, read.Sealed)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w; nothing was changed", request.Snapshot, err)
	}
	switch err := presentErr; {
	case read.Cluster != name:
		return nil, fmt.Errorf("the snapshot belongs to another cluster, %s", read.Cluster)
	case err == nil && presentID != read.ClusterID:
		return nil, fmt.Errorf("namespace %s has another cluster named %s; restore this one into another namespace", to.Namespace, name)
	case err == nil && !samePlace(present.Spec.Snapshots, from.S3):
		return nil, fmt.Errorf("cluster %s exists, and is restored from the bucket in its spec; put this one there first", name)
	case err == nil:
		return to, c.confirmRestore(ctx, to, name)
	case !apierrors.IsNotFound(err):
		return nil, err
	}
	// Two clusters of one ID would delete each other's snapshots. The check is skipped for users who may not list all namespaces.
	if all, err := to.Clusters("").List(ctx, metav1.ListOptions{}); err == nil {
		if i := slices.IndexFunc(all.Items, func(c v1.Cluster) bool { return c.Annotations[v1.AnnotationID] == read.ClusterID }); i >= 0 {
			return nil, fmt.Errorf("that cluster is still there, in namespace %s", all.Items[i].Namespace)
		}
	}
	// This destroys nothing, so a script needs no --yes.
	question := fmt.Sprintf("Cluster %s is recreated on new machines. Its old ones must be gone. Go on?", name)
	if err := c.ui.Confirm(ctx, c.ui.Yes || !c.ui.Attended(), question); err != nil {
		return nil, err
	}
	return to, createRecovered(ctx, to, read.Origin, sealed.Recovery, from.S3, bucket, key)
}

func samePlace(spec *v1.Snapshots, place v1.S3) bool {
	return spec != nil && spec.S3 != nil && spec.S3.Endpoint == place.Endpoint &&
		spec.S3.Bucket == place.Bucket && strings.Trim(spec.S3.Folder, "/") == place.Folder
}

func createRecovered(
	ctx context.Context, to *target.Target, origin snapshot.Origin, saved drivers.Recovery, place v1.S3, bucket snapshot.Bucket, key string,
) error {
	cluster := &v1.Cluster{Spec: saved.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: origin.Cluster, Annotations: map[string]string{v1.AnnotationID: origin.ClusterID, v1.AnnotationInitialized: "true"},
	}}
	spec := &cluster.Spec
	spec.Version = origin.Version
	spec.Paused = false
	spec.Snapshots = cmp.Or(spec.Snapshots, &v1.Snapshots{})
	// The bucket may have been copied since, and is taken from where it is now.
	place.CredentialSecret = cmp.Or(spec.Snapshots.S3, &v1.S3{CredentialSecret: origin.Cluster + "-s3"}).CredentialSecret
	spec.Snapshots.S3 = &place
	if _, err := to.Clusters(to.Namespace).Create(ctx, cluster, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return err
	}
	bucketKeys := corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: place.CredentialSecret},
		Type:       v1.SecretTypeS3,
		StringData: map[string]string{"accessKey": bucket.AccessKey, "secretKey": bucket.SecretKey},
	}
	snapshotKey := corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(spec.Snapshots.KeySecret, v1.SnapshotKeySecretName(origin.Cluster))},
		Type:       v1.SecretTypeSnapshotKey,
		StringData: map[string]string{v1.SnapshotKey: key},
	}
	for _, secret := range append(saved.Secrets, bucketKeys, snapshotKey) {
		if err := putSecret(ctx, to, secret, false); err != nil {
			return err
		}
	}
	for _, configMap := range saved.ConfigMaps {
		_, err := to.Kube.CoreV1().ConfigMaps(to.Namespace).Create(ctx, &configMap, metav1.CreateOptions{FieldManager: target.FieldManager})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	// The spec gets the field manager of `slipway apply`, so that a later file can remove fields. The annotations get a second manager, so they stay.
	cluster.TypeMeta = metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: "Cluster"}
	apply := func(manager string, text []byte, err error) error {
		if err == nil {
			_, err = to.Clusters(to.Namespace).Patch(ctx, cluster.Name, types.ApplyPatchType, text, metav1.PatchOptions{FieldManager: manager})
		}
		return err
	}
	text, err := json.Marshal(cluster)
	if err := apply(target.FieldManager, text, err); err != nil {
		return err
	}
	text, err = json.Marshal(metav1.PartialObjectMetadata{TypeMeta: cluster.TypeMeta, ObjectMeta: cluster.ObjectMeta})
	return apply("slipway-restore", text, err)
}
