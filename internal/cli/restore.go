package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// bucketOptions name a bucket for a cluster that the management plane does not know.
type bucketOptions struct {
	url, caFile, clusterID string
	v1.S3
}

func bucketFlags(cmd *cobra.Command) *bucketOptions {
	o := &bucketOptions{}
	cmd.Flags().StringVar(&o.url, "from", "", "s3://BUCKET[/FOLDER], as in the cluster's spec; read with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	cmd.Flags().StringVar(&o.Endpoint, "endpoint", "", "the S3 server, as host or host:port")
	cmd.Flags().StringVar(&o.Region, "region", "", "the bucket's region")
	cmd.Flags().StringVar(&o.caFile, "ca-file", "", "the authorities to trust for the S3 server")
	cmd.Flags().BoolVar(&o.PlainHTTP, "plain-http", false, "speak HTTP without TLS to the S3 server")
	cmd.Flags().StringVar(&o.clusterID, "cluster-id", "", "the cluster's ID, if the bucket has several clusters of that name; it is the last folder in a snapshot's URL")
	return o
}

// open completes o.S3, and returns the place of one cluster's snapshots.
func (o *bucketOptions) open(cluster string) (bucket snapshot.Bucket, err error) {
	place, ok := strings.CutPrefix(o.url, "s3://")
	if o.Bucket, o.Folder, _ = strings.Cut(strings.TrimRight(place, "/"), "/"); !ok {
		return bucket, exit.Usage(errors.New("--from takes s3://BUCKET or s3://BUCKET/FOLDER"))
	}
	if o.caFile != "" {
		if o.CACert, err = readValue(o.caFile); err != nil {
			return bucket, err
		}
	}
	bucket = snapshot.Bucket{S3: o.S3, ClusterID: o.clusterID, AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY")}
	if bucket.Folder = path.Join(o.Folder, cluster); bucket.AccessKey == "" || bucket.SecretKey == "" {
		return bucket, exit.Usage(errors.New("--from needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
	}
	return bucket, exit.Usage(bucket.Check())
}

// readValue reads a small file as people save it, less the space around its content.
func readValue(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", exit.Usage(err)
	}
	defer func() { _ = file.Close() }()
	text, err := yamltree.Load(file)
	if err != nil {
		return "", exit.Usage(fmt.Errorf("%s: %w", name, err))
	}
	return strings.TrimSpace(string(text)), nil
}

func (o *bucketOptions) list(ctx context.Context, cluster string) (all []v1.EtcdSnapshot, err error) {
	bucket, err := o.open(cluster)
	if err != nil {
		return nil, err
	}
	manifests, err := bucket.List(ctx, nil)
	for _, m := range manifests {
		all = append(all, v1.EtcdSnapshot{ObjectMeta: metav1.ObjectMeta{Name: m.Name}, Spec: v1.EtcdSnapshotSpec{ClusterName: m.Cluster}, Status: m.Status("", bucket.URL(m))})
	}
	return all, err
}

// findInBucket returns the snapshot with a name that a key opens. Clusters that share a name may each have one.
// If the cluster exists, presentID is its ID, and its own snapshot is the one.
func findInBucket(ctx context.Context, bucket snapshot.Bucket, name, key, presentID string) (snapshot.Manifest, error) {
	all, err := bucket.List(ctx, nil)
	if err != nil {
		return snapshot.Manifest{}, err
	}
	named := slices.DeleteFunc(all, func(m snapshot.Manifest) bool { return m.Name != name })
	if len(named) == 0 {
		return snapshot.Manifest{}, fmt.Errorf("s3://%s/%s has none of that name that can be read: %w", bucket.Bucket, bucket.Folder, fs.ErrNotExist)
	}
	opened := map[string]snapshot.Manifest{}
	for _, m := range named {
		err := bucket.ReadObject(ctx, m.Object, func(content io.Reader) error {
			read, err := snapshot.Open(content)
			if err == nil {
				_, err = read.Key(key)
			}
			return err
		})
		if err == nil {
			opened[m.ClusterID] = m
		} else if !errors.Is(err, snapshot.ErrWrongKey) {
			return snapshot.Manifest{}, err
		}
	}
	if own, ok := opened[presentID]; ok {
		return own, nil
	}
	switch ids := slices.Sorted(maps.Keys(opened)); len(ids) {
	case 0:
		return snapshot.Manifest{}, snapshot.ErrWrongKey
	case 1:
		return opened[ids[0]], nil
	default:
		return snapshot.Manifest{}, exit.Usage(fmt.Errorf("several clusters of that name have one under this key; choose with --cluster-id from %s", strings.Join(ids, ", ")))
	}
}

func (a *app) snapshotRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore NAME SNAPSHOT",
		Short: "Take a cluster back to a snapshot, or make it again from a bucket and its key",
		Example: "  slipway snapshot restore dev dev-20270101-120000\n" +
			"  slipway snapshot restore dev dev-20270101-120000 --from s3://backups --key-file dev.key",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeCluster,
	}
	a.yesFlag(cmd)
	limited, from, wait := timeoutFlag(cmd, longWork), bucketFlags(cmd), cmd.Flags().Bool("wait", true, "wait until the cluster is ready")
	keyFile := cmd.Flags().String("key-file", "", "a file with the snapshot's key, if the management plane does not have that")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		spec, key := v1.OperationSpec{ClusterName: args[0], Type: v1.OperationRestore, Snapshot: args[1]}, ""
		if err := snapshot.CheckName(spec.Snapshot); err != nil {
			return exit.Usage(err)
		}
		if *keyFile != "" {
			if key, err = readValue(*keyFile); err != nil {
				return err
			}
		}
		ctx, cancel := limited()
		defer cancel()
		var to *target.Target
		if from.url != "" {
			to, err = a.recreate(ctx, spec, from, key)
		} else if to, _, err = a.findCluster(ctx, spec.ClusterName); err == nil {
			err = a.confirmRestore(ctx, to, spec.ClusterName)
		}
		if err == nil && key != "" {
			spec.KeySecret = spec.ClusterName + "-restore-key"
			err = putSecret(ctx, to, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: spec.KeySecret}, Type: v1.SecretTypeSnapshotKey, Data: map[string][]byte{v1.SnapshotKey: []byte(key)}}, true)
		}
		if err != nil {
			return err
		}
		if err := a.operate(ctx, to, spec, *wait, "Restoring "+spec.Snapshot); err != nil || !*wait {
			return err
		}
		return a.finishRestore(ctx, to, spec.ClusterName)
	}
	return cmd
}

func (a *app) confirmRestore(ctx context.Context, to *target.Target, cluster string) error {
	question := fmt.Sprintf("Cluster %s will lose all that was written since the snapshot. A snapshot of its present data is taken first, if etcd can give one. Go on?", cluster)
	return a.confirmUnchanged(ctx, a.yes, to, "Cluster", cluster, question)
}

// finishRestore waits for the restored cluster, and then ends a version hold by putting the snapshot's version into the spec.
func (a *app) finishRestore(ctx context.Context, to *target.Target, name string) error {
	// The Operation's status is written a moment before the Cluster's, which may still have the failure that led to the restore.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
		return err == nil && cluster.Status.Operation != v1.OperationRestore, err
	})
	if err := a.awaitCluster(ctx, to, to.Namespace, name); err != nil {
		return err
	}
	cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || cluster.Status.VersionHold == nil {
		return err
	}
	hold := cluster.Status.VersionHold
	edit, err := serviceOf(to).Upgrade(ctx, cluster, hold.Version, false)
	if err == nil && len(edit.Takeovers()) > 0 {
		// A GitOps tool would put the newer version back, and that edit would start the upgrade.
		err = fmt.Errorf("%s manages it", edit.Takeovers()[0].Manager)
	}
	if err == nil {
		// The restore has been confirmed, and this edit only records its version.
		a.yes = true
		err = a.committer(ctx)(edit, nil)
	}
	if err != nil {
		a.tell("Cluster %s is ready and stays on %s. spec.version is still %s: %s\nSet it to %s in the cluster's file.", name, hold.Version, hold.SpecVersion, err.Error(), hold.Version)
		return nil //nolint:nilerr // The restore has succeeded, and the hold keeps its version.
	}
	a.tell("spec.version is %s again, as the snapshot has it; set it in the cluster's file too.", hold.Version)
	return a.awaitCluster(ctx, to, to.Namespace, name)
}

// putSecret leaves one of that name as it is, unless it is told to replace it.
func putSecret(ctx context.Context, to *target.Target, secret corev1.Secret, replace bool) error {
	secrets := to.Kube.CoreV1().Secrets(to.Namespace)
	_, err := secrets.Create(ctx, &secret, metav1.CreateOptions{FieldManager: fieldManager})
	if !apierrors.IsAlreadyExists(err) {
		return err
	} else if !replace {
		return nil
	}
	_, err = secrets.Update(ctx, &secret, metav1.UpdateOptions{FieldManager: fieldManager})
	return err
}

// recreate makes the Cluster and its Secrets from a snapshot. Marked as initialized, it then waits for the restore.
func (a *app) recreate(ctx context.Context, request v1.OperationSpec, from *bucketOptions, key string) (*target.Target, error) {
	name := request.ClusterName
	bucket, err := from.open(name)
	if err != nil || key == "" {
		return nil, cmp.Or(err, exit.Usage(errors.New("--from needs --key-file")))
	}
	to, err := a.flags.Connect()
	if err != nil {
		return nil, err
	}
	var read *snapshot.Reader
	var sealed struct{ Recovery snapshot.Recovery }
	present, presentErr := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	presentID := ""
	if presentErr == nil {
		presentID = present.Annotations[v1.AnnotationID]
	}
	err = a.steps.Run("Verifying "+request.Snapshot+" in "+from.url, func() error {
		found, err := findInBucket(ctx, bucket, request.Snapshot, key, presentID)
		if err != nil {
			return err
		}
		err = bucket.ReadObject(ctx, found.Object, func(content io.Reader) (err error) {
			read, err = snapshot.Verify(content, key)
			return err
		})
		if err == nil {
			sealed, err = snapshot.Unseal[struct{ Recovery snapshot.Recovery }](key, read.Sealed)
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
		return to, a.confirmRestore(ctx, to, name)
	case !apierrors.IsNotFound(err):
		return nil, err
	}
	// Two clusters of one ID would delete each other's snapshots. Not everyone may look that far.
	if all, err := to.Clusters("").List(ctx, metav1.ListOptions{}); err == nil {
		if i := slices.IndexFunc(all.Items, func(c v1.Cluster) bool { return c.Annotations[v1.AnnotationID] == read.ClusterID }); i >= 0 {
			return nil, fmt.Errorf("that cluster is still there, in namespace %s", all.Items[i].Namespace)
		}
	}
	// This destroys nothing, so a script needs no --yes.
	if err := a.confirm(ctx, a.yes || a.person() == nil, fmt.Sprintf("Cluster %s is made again on new machines. Its old ones must be gone. Go on?", name)); err != nil {
		return nil, err
	}
	return to, createRecovered(ctx, to, read.Origin, sealed.Recovery, from.S3, bucket, key)
}

func samePlace(spec *v1.Snapshots, place v1.S3) bool {
	return spec != nil && spec.S3 != nil && spec.S3.Endpoint == place.Endpoint && spec.S3.Bucket == place.Bucket && strings.Trim(spec.S3.Folder, "/") == place.Folder
}

func createRecovered(ctx context.Context, to *target.Target, origin snapshot.Origin, saved snapshot.Recovery, place v1.S3, bucket snapshot.Bucket, key string) error {
	cluster := &v1.Cluster{Spec: saved.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: origin.Cluster, Annotations: map[string]string{v1.AnnotationID: origin.ClusterID, v1.AnnotationInitialized: "true"},
	}}
	spec := &cluster.Spec
	spec.Version, spec.Paused, spec.Snapshots = origin.Version, false, cmp.Or(spec.Snapshots, &v1.Snapshots{})
	// The bucket may have been copied since, and is taken from where it is now.
	place.CredentialSecret = cmp.Or(spec.Snapshots.S3, &v1.S3{CredentialSecret: origin.Cluster + "-s3"}).CredentialSecret
	spec.Snapshots.S3 = &place
	if _, err := to.Clusters(to.Namespace).Create(ctx, cluster, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return err
	}
	for _, secret := range append(saved.Secrets,
		corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: place.CredentialSecret}, Type: v1.SecretTypeS3, StringData: map[string]string{"accessKey": bucket.AccessKey, "secretKey": bucket.SecretKey}},
		corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(spec.Snapshots.KeySecret, v1.SnapshotKeySecretName(origin.Cluster))}, Type: v1.SecretTypeSnapshotKey, StringData: map[string]string{v1.SnapshotKey: key}},
	) {
		if err := putSecret(ctx, to, secret, false); err != nil {
			return err
		}
	}
	for _, configMap := range saved.ConfigMaps {
		if _, err := to.Kube.CoreV1().ConfigMaps(to.Namespace).Create(ctx, &configMap, metav1.CreateOptions{FieldManager: fieldManager}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	// The spec becomes that of `slipway apply`, so that a later file can take fields out. The annotations get an owner that keeps them.
	cluster.TypeMeta = metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: "Cluster"}
	apply := func(manager string, text []byte, err error) error {
		if err == nil {
			_, err = to.Clusters(to.Namespace).Patch(ctx, cluster.Name, types.ApplyPatchType, text, metav1.PatchOptions{FieldManager: manager})
		}
		return err
	}
	text, err := json.Marshal(cluster)
	if err := apply(fieldManager, text, err); err != nil {
		return err
	}
	text, err = json.Marshal(metav1.PartialObjectMetadata{TypeMeta: cluster.TypeMeta, ObjectMeta: cluster.ObjectMeta})
	return apply("slipway-restore", text, err)
}
