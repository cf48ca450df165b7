package compat

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

// lost returns the path of something that was stored and is not in what was read.
func lost(stored, read any) string {
	switch stored := stored.(type) {
	case node:
		for key, value := range stored {
			if path := lost(value, at(read)[key]); path != "" {
				return "." + key + path
			}
		}
	case []any:
		for i, value := range stored {
			if i >= len(items(read)) || lost(value, items(read)[i]) != "" {
				return fmt.Sprintf("[%d]", i)
			}
		}
	default:
		if !reflect.DeepEqual(stored, read) {
			return " is lost"
		}
	}
	return ""
}

func wantWhole(t *testing.T, what string, stored, read any) {
	t.Helper()
	if path := lost(parse(compact(stored)), parse(compact(read))); path != "" {
		t.Errorf("%s%s", what, path)
	}
}

// put stores the objects as they were, but for the UIDs, which only the API server can give.
func put(e *testenv.Env, objects []*unstructured.Unstructured) {
	ctx, uids := e.T.Context(), map[types.UID]types.UID{}
	for _, stored := range objects {
		object, owners := stored.DeepCopy(), stored.GetOwnerReferences()
		for i := range owners {
			owners[i].UID = uids[owners[i].UID]
		}
		object.SetOwnerReferences(owners)
		object.SetResourceVersion("")
		object.SetManagedFields(nil)
		if object.GetKind() == "Secret" {
			if data := at(object.Object, "data"); data["state.json"] != nil {
				state := string(must(base64.StdEncoding.DecodeString(data["state.json"].(string))))
				data["state.json"] = base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(state, string(objects[0].GetUID()), string(uids[objects[0].GetUID()]))))
			}
			_, err := e.API.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(e.Namespace).Create(ctx, object, metav1.CreateOptions{})
			// The user's own Secret outlives the Cluster of an earlier round.
			if !apierrors.IsAlreadyExists(err) || object.Object["type"] != string(v1.SecretTypeAddon) {
				e.Must(err)
			}
			continue
		}
		made := must(e.Resource(object.GetKind()).Create(ctx, object, metav1.CreateOptions{}))
		uids[stored.GetUID()], made.Object["status"] = made.GetUID(), stored.Object["status"]
		made = must(e.Resource(object.GetKind()).UpdateStatus(ctx, made, metav1.UpdateOptions{}))
		wantWhole(e.T, made.GetName(), node{"spec": stored.Object["spec"], "status": stored.Object["status"]}, made.Object)
	}
}

// open unpacks a sample, and returns controllers, not yet started, that have its namespace, its state directory and its time.
func open(t *testing.T, file string) (e *testenv.Env, dir string, objects []*unstructured.Unstructured) {
	e, dir = testenv.Namespace(t), t.TempDir()
	archive := must(zip.OpenReader(file))
	e.Must(os.CopyFS(dir, archive))
	e.Must(archive.Close())
	e.Must(os.CopyFS(string(e.Home()), os.DirFS(dir+"/home")))
	e.Must(json.Unmarshal(must(os.ReadFile(dir+"/objects.json")), &objects))
	e.Namespace = objects[0].GetNamespace()
	e.SetClock(objects[0].GetCreationTimestamp().Time)
	return e, dir, objects
}

func counts(machines []simulation.Machine, count func(simulation.Machine) int) map[string]int {
	all := map[string]int{}
	for _, m := range machines {
		all[m.Ref.Name] = count(m)
	}
	return all
}

// nodeConfigs returns each machine's node config, without the snapshot settings.
func nodeConfigs(machines []simulation.Machine) map[string]any {
	all := map[string]any{}
	for _, m := range machines {
		config := *m.NodeConfig
		config.Snapshots = nil
		all[m.Ref.Name] = parse(compact(config))
	}
	return all
}

// disturbances counts a machine's restarts and the node configs that it was sent.
// An etcd machine may be sent one, which has the default snapshot schedule.
func disturbances(m simulation.Machine) int {
	if m.NodeConfig.Etcd != nil {
		return m.Restarts
	}
	return m.Restarts + m.Applies
}

// wantUntouched starts the controllers, which must find the cluster as it should be.
func wantUntouched(e *testenv.Env, cluster *unstructured.Unstructured, count func(simulation.Machine) int, then func()) {
	before := counts(must(simulation.NewWorld(e.Home().Simulated()).Machines()), count)
	e.Start()
	then()
	e.Await("a", v1.ClusterReady, "")
	e.Settle()
	if after := counts(e.Instances(), count); len(before) != 5 || !reflect.DeepEqual(before, after) {
		e.T.Errorf("the machines were at %v, and are at %v", before, after)
	}
	if was, is := at(cluster.Object, "status")["appliedSpecHash"], e.Cluster("a").Status.AppliedSpecHash; was != is {
		e.T.Errorf("the same spec had the hash %s, and has %s", was, is)
	}
}

func TestWhatEarlierVersionsStoredOpensWhole(t *testing.T) {
	if *sample != "" {
		writeSample(t, "testdata/samples/"+*sample+".zip")
		return
	}
	files := must(filepath.Glob("testdata/samples/*.zip"))
	if len(files) == 0 {
		t.Fatal("there are no samples")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			e, dir, objects := open(t, file)
			wantFilesWhole(t, dir)
			// A restore raises the epoch, so node configs are sent again.
			wantUntouched(e, objects[0], func(m simulation.Machine) int { return m.Restarts }, func() {
				slipway(e, samplePassphrase, "backup", "restore", "--yes", dir+"/backup.age", "--passphrase-file", "-")
			})
			e.Delete("Cluster", "a")
			e.AwaitGone("Cluster", "a")
			e.Stop()

			e, _, _ = open(t, file)
			put(e, objects)
			secret := must(e.API.Kube.CoreV1().Secrets(e.Namespace).Get(t.Context(), v1.StateSecretName("a"), metav1.GetOptions{}))
			wantWhole(t, "state", json.RawMessage(secret.Data["state.json"]), e.State("a").State)
			stored := nodeConfigs(must(simulation.NewWorld(e.Home().Simulated()).Machines()))
			wantUntouched(e, objects[0], disturbances, func() {})
			if diff := cmp.Diff(stored, nodeConfigs(e.Instances())); diff != "" {
				t.Errorf("node configs have changed (-stored +now):\n%s", diff)
			}
			// That unseals the snapshot with the key in the state.
			slipway(e, "", "snapshot", "restore", "a", "first", "--yes")
			e.Simulate("a", func(c *simulation.Cluster) {
				if c.Etcd.Foundings != 2 {
					t.Error("the snapshot was not restored")
				}
			})
		})
	}
}

func wantFilesWhole(t *testing.T, dir string) {
	stored := func(path string) any { return parse(string(must(os.ReadFile(dir + "/home/" + path))))["state"] }
	plane := embedded.Plane{Home: home.Dir(dir + "/home")}
	state, keys := must(plane.State()), at(stored("plane/pki/keys.json"))
	wantWhole(t, "plane", stored("plane/plane.json"), state)
	if err := plane.Prepare(&state); err != nil || string(must(os.ReadFile(dir+"/home/plane/pki/ca.crt"))) != at(keys, "authority")["cert"] {
		t.Errorf("the plane has lost its authority: %v", err)
	}
	network := must(sandbox.OpenNetwork(plane.Home.Sandbox(), "sample"))
	wantWhole(t, "network", stored("sandbox/sample/network.json"), must(network.State()))
	wantWhole(t, "host", stored("sandbox/sample/hosts/one/host.json"), must(must(network.Host("one")).State()))

	saved := must(snapshot.Open(bytes.NewReader(must(os.ReadFile(dir + "/first.snapshot")))))
	if err := saved.Extract(io.Discard); err != nil || saved.Name != "first" {
		t.Errorf("snapshot %q: %v", saved.Name, err)
	}
	cache := must(release.NewCache(t.TempDir()))
	m := must(cache.Import(t.Context(), dir+"/bundle.tar.gz", nil))[0]
	if kubelet := must(cache.Get(m.Version, m.Arch)).Programs["kubelet"]; string(must(os.ReadFile(cache.Blobs().Path(kubelet.SHA256)))) != "stands for kubelet\n" {
		t.Error("the bundle's kubelet is another")
	}
}

func TestAFieldThatIsNoLongerReadIsNoticed(t *testing.T) {
	if path := lost(parse(`{a: {b: [1, {c: 2}], d: 3}}`), parse(`{a: {b: [1, {c: 2}], e: 3}}`)); path != ".a.d is lost" {
		t.Errorf("%q", path)
	}
}
