package snapshots

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/target"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/memcluster"
)

func TestRecreatingAClusterOverwritesNothingInItsNamespace(t *testing.T) {
	saved := func() drivers.Recovery {
		return drivers.Recovery{
			Spec:       v1.ClusterSpec{Version: "v1.34.3", Paused: true},
			Secrets:    []corev1.Secret{{ObjectMeta: metav1.ObjectMeta{Name: "login"}}},
			ConfigMaps: []corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: "files"}}},
		}
	}
	const applied = "PATCH clusters/a, PATCH clusters/a"
	for _, test := range []struct {
		name string
		// present maps the names of the objects that exist to their kinds.
		present map[string]string
		fails   bool
		writes  string
	}{
		{"an empty namespace", nil, false, "POST secrets, POST secrets, POST secrets, POST configmaps, " + applied},
		{
			"Secrets and ConfigMaps of the same names",
			map[string]string{"login": "Secret", "a-s3": "Secret", v1.SnapshotKeySecretName("a"): "Secret", "files": "ConfigMap"}, false, applied,
		},
		{"a Cluster of the same name", map[string]string{"a": "Cluster"}, true, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := memcluster.New(t)
			for name, kind := range test.present {
				c.Create(kind, name, "")
			}
			to := &target.Target{Client: c.Client, Namespace: memcluster.Namespace}
			origin := snapshot.Origin{Cluster: "a", ClusterID: "id", Version: "v1.33.4"}
			err := createRecovered(t.Context(), to, origin, saved(), v1.S3{Bucket: "copy"}, snapshot.Bucket{}, "key")
			if (err != nil) != test.fails {
				t.Fatalf("the error is %v", err)
			}
			c.WantWrites(test.writes)
			if test.fails {
				return
			}
			cluster, err := to.Clusters(to.Namespace).Get(t.Context(), "a", metav1.GetOptions{})
			c.Must(err)
			if spec := cluster.Spec; spec.Version != origin.Version || spec.Paused || spec.Snapshots.S3.Bucket != "copy" {
				t.Errorf("the spec is %+v", spec)
			}
			// Without these, the server would create an empty cluster under a new ID.
			if cluster.Annotations[v1.AnnotationID] != origin.ClusterID || cluster.Annotations[v1.AnnotationInitialized] != "true" {
				t.Errorf("the annotations are %v", cluster.Annotations)
			}
		})
	}
}

func TestOnlyTheKeyThatWasGivenForARestoreIsReplaced(t *testing.T) {
	for replace, writes := range map[bool]string{false: "", true: "PUT secrets/key"} {
		c := memcluster.New(t)
		c.Create("Secret", "key", "stringData: {key: old}")
		secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, StringData: map[string]string{"key": "new"}}
		c.Must(putSecret(t.Context(), &target.Target{Client: c.Client, Namespace: memcluster.Namespace}, secret, replace))
		c.WantWrites(writes)
	}
}

func TestAnExistingClusterIsRestoredOnlyFromItsOwnBucket(t *testing.T) {
	place := v1.S3{Endpoint: "s3.example.com", Bucket: "b", Folder: "f"}
	for _, test := range []struct {
		spec *v1.Snapshots
		same bool
	}{
		{&v1.Snapshots{S3: &v1.S3{Endpoint: "s3.example.com", Bucket: "b", Folder: "/f/", CredentialSecret: "s3"}}, true},
		{&v1.Snapshots{S3: &v1.S3{Endpoint: "s3.example.com", Bucket: "b"}}, false},
		{&v1.Snapshots{S3: &v1.S3{Endpoint: "s3.example.com", Bucket: "c", Folder: "f"}}, false},
		{&v1.Snapshots{S3: &v1.S3{Bucket: "b", Folder: "f"}}, false},
		{&v1.Snapshots{}, false},
		{nil, false},
	} {
		if samePlace(test.spec, place) != test.same {
			t.Errorf("%+v: want %v", test.spec, test.same)
		}
	}
}
