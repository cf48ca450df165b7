package provisioner_test

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	nativeengine "slipway.dev/slipway/internal/drivers/native"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/memapi"
)

// goldenCase is a file in testdata/hashes.
type goldenCase struct {
	Spec v1.ClusterSpec `json:"spec"`
	// Want has the hashes by name. A case that has only the plan's is not applied.
	Want map[string]string `json:"want"`
}

// A hash that changes has the engine called for every existing cluster, or makes an approval void.
// The expected values therefore never change.
func TestStoredHashesStayTheSame(t *testing.T) {
	files, err := filepath.Glob("testdata/hashes/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("found %v: %v", files, err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(file)
			must(t, err)
			var golden goldenCase
			must(t, yaml.UnmarshalStrict(text, &golden))
			got := hashesOf(t, golden.Spec, len(golden.Want) > 1)
			for name, hash := range got {
				if hash != golden.Want[name] {
					t.Errorf("the hash %s is %q, want %q", name, hash, golden.Want[name])
				}
			}
			if len(got) != len(golden.Want) {
				t.Errorf("got %v, want %v", got, golden.Want)
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hashesOf(t *testing.T, spec v1.ClusterSpec, apply bool) map[string]string {
	ctx := t.Context()
	api, err := client.New(memapi.New().Config())
	must(t, err)
	cluster := storeGoldenObjects(t, api, spec)
	runtime, err := lifecycle.New(api, "")
	must(t, err)

	engine := instantEngine{recovery: &atomic.Value{}}
	engine.recovery.Store("")
	registry := drivers.NewRegistry()
	registry.AddEngine(engine)
	registry.AddEngine(hostedEngine{engine})
	registry.AddMachineDriver(idleMachineDriver{})
	options := provisioner.Options{Runtime: runtime, Drivers: registry, Clock: clock.RealClock{}}
	if apply {
		options.Workloads = workload.NewPool()
		provisioner.Register(options)
	}
	stopped := make(chan error)
	go func() { stopped <- runtime.Run(ctx) }()
	t.Cleanup(func() { must(t, <-stopped) })
	<-runtime.Synced()

	hashes := map[string]string{}
	if apply {
		var state *store.Record
		await.Nil(t, func() error {
			state, err = store.New(api.Kube.CoreV1()).Load(ctx, "test", "a")
			if err == nil && (state.Applied == nil || state.Membership == "") {
				current, _ := runtime.Clusters.Get("test", "a")
				err = errors.New("the spec is not applied: " + current.Status.Message)
			}
			return err
		})
		applied, err := json.Marshal(state.Applied)
		must(t, err)
		var copied strings.Builder
		for _, plane := range runtime.ControlPlanes.List() {
			copied.WriteString(plane.Annotations["slipway.dev/copied"])
		}
		for _, pool := range runtime.MachineDeployments.List() {
			copied.WriteString(pool.Annotations["slipway.dev/copied"])
		}
		hashes["spec"] = state.Applied.Hash
		hashes["membership"] = state.Membership
		hashes["guards"] = state.Guards.OtherFields
		hashes["applied"] = checksum(string(applied))
		hashes["copied"] = checksum(copied.String())
		hashes["recovery"] = checksum(engine.recovery.Load().(string))
	}
	plan, err := provisioner.Plan(ctx, options, cluster)
	must(t, err)
	hashes["plan"] = plan.Hash
	return hashes
}

func checksum(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// storeGoldenObjects stores the Cluster with a fixed ID and salt, a provisioned Machine, and all that the cases refer to.
func storeGoldenObjects(t *testing.T, api *client.Client, spec v1.ClusterSpec) *v1.Cluster {
	ctx, core := t.Context(), api.Kube.CoreV1()
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "test"}}, metav1.CreateOptions{})
	must(t, err)

	cert, key := fixedCA(t)
	login := map[string]string{"username": "user", "password": "open sesame\n"}
	for name, secret := range map[string]corev1.Secret{
		"registry":   {Type: v1.SecretTypeRegistry, StringData: login},
		"proxy":      {Type: v1.SecretTypeProxy, StringData: login},
		"credential": {Type: v1.SecretTypeCredential, StringData: map[string]string{"token": "<a & b>"}},
		"bucket":     {Type: v1.SecretTypeS3, StringData: map[string]string{"accessKey": "access", "secretKey": "very secret"}},
		"key":        {Type: v1.SecretTypeSnapshotKey, StringData: map[string]string{v1.SnapshotKey: strings.Repeat("0123456789", 5)}},
		"config":     {Type: v1.SecretTypeConfig, StringData: map[string]string{"value": "from a Secret\n"}},
		"objects":    {Type: v1.SecretTypeAddon, StringData: map[string]string{"a": "{apiVersion: v1, kind: Namespace, metadata: {name: apps}}"}},
		"values":     {Type: v1.SecretTypeAddon, StringData: map[string]string{"values.yaml": "password: hunter22"}},
		"ca":         {Type: v1.SecretTypeCA, StringData: map[string]string{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key}},
	} {
		secret.Name = name
		_, err := core.Secrets("test").Create(ctx, &secret, metav1.CreateOptions{})
		must(t, err)
	}
	configMap := &corev1.ConfigMap{Data: map[string]string{"value": "from a ConfigMap"}}
	configMap.ObjectMeta = metav1.ObjectMeta{Name: "config", Labels: map[string]string{v1.LabelConfig: "true"}}
	_, err = core.ConfigMaps("test").Create(ctx, configMap, metav1.CreateOptions{})
	must(t, err)

	states := store.New(core)
	state, err := states.Load(ctx, "test", "a")
	must(t, err)
	state.State = store.State{ClusterID: "cluster-id", Salt: []byte("salt"), Epoch: 1}
	must(t, states.Save(ctx, state))

	machine := &v1.Machine{ObjectMeta: metav1.ObjectMeta{
		Name:        "a-1",
		Labels:      map[string]string{v1.LabelCluster: "a"},
		Annotations: map[string]string{v1.AnnotationID: "machine-id"},
	}}
	machine.Spec = v1.MachineSpec{ClusterName: "a", ProviderID: "idle://1", Roles: []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}}
	machine.Spec.Driver = "idle"
	machine, err = api.Machines("test").Create(ctx, machine, metav1.CreateOptions{})
	must(t, err)
	machine.Status.Addresses = []v1.Address{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}
	_, err = api.Machines("test").UpdateStatus(ctx, machine, metav1.UpdateOptions{})
	must(t, err)

	spec.TrustedCAs = strings.ReplaceAll(spec.TrustedCAs, "CERTIFICATE_HERE", cert)
	cluster := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{v1.AnnotationID: "cluster-id"}}, Spec: spec}
	cluster, err = api.Clusters("test").Create(ctx, cluster, metav1.CreateOptions{})
	must(t, err)
	return cluster
}

// fixedCA is the same in every run, since Ed25519 signs without randomness.
func fixedCA(t *testing.T) (cert, key string) {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "company"},
		SubjectKeyId:          []byte{1},
		NotBefore:             time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(nil, template, template, private.Public(), private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	cert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))
	return cert, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// instantEngine describes itself as the native engine does, and finishes every call at once.
type instantEngine struct {
	drivers.Snapshotter
	recovery *atomic.Value
}

func (instantEngine) Info() drivers.Info { return nativeengine.New(nativeengine.Options{}).Info() }

func (instantEngine) Pins(v1.ClusterSpec, map[string]string) (map[string]string, error) {
	return map[string]string{"agent": "first"}, nil
}

func (e instantEngine) Create(_ context.Context, r drivers.Request) (drivers.Result, error) {
	e.recovery.Store(string(r.Recovery))
	return drivers.Result{}, nil
}

func (instantEngine) Update(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

func (instantEngine) Remove(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

func (instantEngine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

func (instantEngine) Observe(context.Context, drivers.Request) (drivers.Observation, error) {
	return drivers.Observation{}, nil
}

// hostedEngine runs its pools itself, and has none of the optional interfaces.
type hostedEngine struct{ drivers.Engine }

func (e hostedEngine) Info() drivers.Info {
	info := e.Engine.Info()
	info.Name, info.Machines = "hosted", drivers.MachinesNone
	info.ConfigSchema, info.PoolSchema = json.RawMessage(`{}`), json.RawMessage(`{}`)
	return info
}

// idleMachineDriver is never called, since no Machine controller runs.
type idleMachineDriver struct{ drivers.MachineDriver }

func (idleMachineDriver) Info() drivers.Info {
	return drivers.Info{Name: "idle", ConfigSchema: json.RawMessage(`{}`)}
}
