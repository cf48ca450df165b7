package controllers

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/testenv"
)

const loneWorker = "replicas: 1, machine: {driver: simulated}"

func (e *env) wantObjects(present bool, names ...string) {
	e.T.Helper()
	var all []string
	e.Simulate("a", func(c *simulation.Cluster) {
		for _, ref := range c.Objects {
			all = append(all, ref.String())
		}
	})
	for _, name := range names {
		if slices.Contains(all, name) != present {
			e.T.Errorf("want %s to be there: %t; the cluster has %q", name, present, all)
		}
	}
}

func TestAChartIsDownloadedAndDeployedOnceForItsInputs(t *testing.T) {
	t.Parallel()
	root := company.Root(t)
	chart := company.Chart(t, map[string]string{
		"crds/a.yaml": "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.test}}",
		"templates/a.yaml": `{{ with .Values.complain }}{{ fail . }}{{ end }}
{apiVersion: v1, kind: Secret, metadata: {name: "{{ .Values.name }}"}, stringData: {password: "{{ randAlphaNum 20 }}"}}`,
	})
	var down atomic.Bool
	var downloads atomic.Int32
	origin := company.Serve(t, company.Secure(t, company.Listen(t), root, "charts.test"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if downloads.Add(1); down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(chart)
	}))
	base := spec(1, loneWorker) + fmt.Sprintf("trustedCAs: %q\nproxy: {url: 'http://%s', credentialSecret: proxy}\n", root.Cert,
		company.Serve(t, company.Listen(t), company.Proxy("u", "the right one", origin)))
	with := func(more string) string {
		return base + "addons: [{name: app, chart: {url: 'https://charts.test/app.tgz', namespace: apps, " + more + "}}]\n"
	}
	e := setUp(t, spec(1, loneWorker))
	e.Apply("Cluster", "a", with("values: {name: one}"))
	e.Await("a", v1.ClusterUpdating, `"proxy"`)
	e.PutSecret("proxy", v1.SecretTypeProxy, map[string]string{"username": "u", "password": "a wrong one"})
	e.Await("a", v1.ClusterUpdating, "wants a username and password")
	e.PutSecret("proxy", v1.SecretTypeProxy, map[string]string{"username": "u", "password": "the right one\n"})
	e.Await("a", v1.ClusterReady, "")
	e.wantObjects(true, "Secret apps/one", "Namespace apps", "CustomResourceDefinition things.a.test")
	first := *e.State("a").Addons.Releases[0].Deployed

	down.Store(true)
	e.Restart()
	e.Advance(time.Hour)
	e.change(with("values: {name: one}") + "components: {scheduler: {args: {v: '3'}}}")
	if now := *e.State("a").Addons.Releases[0].Deployed; now != first || downloads.Load() != 1 {
		t.Fatalf("after %d downloads it is %+v, and was %+v", downloads.Load(), now, first)
	}
	e.Apply("Cluster", "a", with("values: {name: two}"))
	e.Await("a", v1.ClusterUpdating, "503")
	down.Store(false)
	e.Advance(time.Minute)
	e.Await("a", v1.ClusterReady, "")
	e.wantObjects(false, "Secret apps/one")

	// The plan of a held change names what its upgrade would delete, and has the same hash as that of the command line.
	held := with("values: {name: three}") + "approval: Manual"
	e.Apply("Cluster", "a", held)
	hash := e.Await("a", v1.ClusterUpdating, "slipway approve").Status.Plan.Hash
	await.Nil(t, func() error {
		if actions := fmt.Sprint(e.Cluster("a").Status.Plan.Actions); !strings.Contains(actions, "Delete Secret apps/two") {
			return errors.New("the held plan has " + actions)
		}
		return nil
	})
	if output, _ := e.try("apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: a}\nspec:\n  "+strings.ReplaceAll(held, "\n", "\n  "),
		"plan", "-f", "-", "-o", "json"); !strings.Contains(output, hash) || !strings.Contains(output, "Secret apps/three") {
		t.Errorf("want the hash %s: %s", hash, output)
	}

	e.PutSecret("values", v1.SecretTypeAddon, map[string]string{"values.yaml": "complain: a-precious-value"})
	e.Apply("Cluster", "a", with("valuesSecret: values"))
	e.Await("a", v1.ClusterFailed, "[redacted]")
	e.Apply("Cluster", "a", with("values: {name: two}, sha256: "+strings.Repeat("a", 64)))
	e.Await("a", v1.ClusterUpdating, "has the SHA-256")
	e.wantObjects(true, "Secret apps/two")

	e.PutSecret("archive", v1.SecretTypeAddon, map[string]string{"app.tgz": string(chart)})
	e.change(base + "addons: [{name: app, chart: {secret: archive, namespace: apps, values: {name: a}}}, " +
		"{name: other, manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: apps}}'}]")
	e.wantObjects(true, "Secret apps/a")
	e.change(base + "addons: [{name: app, chart: {secret: archive, namespace: apps, values: {name: a}}}]")
	e.change(base)
	e.wantObjects(false, "Secret apps/a")
	e.wantObjects(true, "Namespace apps", "CustomResourceDefinition things.a.test")
	if all := strings.Join(e.Events(), "\n"); strings.Contains(all, "a-precious-value") || strings.Contains(all, "a wrong one") {
		t.Errorf("an event has a secret: %s", all)
	}
}

func TestACompanyCACanBeAddedReplacedAndExpireWithoutHarm(t *testing.T) {
	t.Parallel()
	e, root := setUp(t, spec(1, loneWorker)), company.Root(t)
	own := e.Cluster("a").Status.CACert
	put := func(edit func(*x509.Certificate)) pki.Pair {
		issuer := company.Intermediate(t, root, edit)
		e.PutSecret("ca", v1.SecretTypeCA, map[string]string{"tls.crt": issuer.Cert + root.Cert, "tls.key": issuer.Key})
		return issuer
	}
	under := spec(1, loneWorker) + "pki: {caSecret: ca}\n"
	put(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
	e.Apply("Cluster", "a", under)
	e.Await("a", v1.ClusterFailed, "is valid only from")
	put(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} })
	e.Await("a", v1.ClusterFailed, "give one in spec.endpoint.host or extraSANs")
	e.Apply("Cluster", "a", under+"endpoint: {extraSANs: [api.example.org]}")
	e.Await("a", v1.ClusterFailed, "api.example.org")
	e.log()
	e.change(under + "endpoint: {extraSANs: [api.example.com]}")
	if log := strings.Join(e.log(), "\n"); !strings.Contains(log, "kube-apiserver") || strings.Contains(log, "kubelet") {
		t.Errorf("want only the API server restarted: %s", log)
	}
	if kubeconfig := e.slipway("kubeconfig", "a"); !strings.Contains(kubeconfig, "tls-server-name: kubernetes") {
		t.Error("the kubeconfig would meet the company's certificate, which it does not trust")
	}

	issuer := put(func(c *x509.Certificate) { c.NotAfter = time.Now().AddDate(0, 0, 30) })
	if status := e.Await("a", v1.ClusterReady, "put its successor there").Status; status.CACert != own || !status.AuthoritiesExpire.Time.Equal(issuer.NotAfter()) {
		t.Errorf("want its own authority, and the end of the company's: %+v", status)
	}
	e.Simulate("a", func(c *simulation.Cluster) {
		sealed := c.Machine(e.Names("a-control")[0]).NodeConfig.Snapshots.Sealed
		saved, err := snapshot.Unseal[struct{ Recovery drivers.Recovery }](e.State("a").Applied.Config.Snapshots.Key, sealed)
		if err != nil || saved.Recovery.Spec.PKI.CASecret != "ca" || len(saved.Recovery.Secrets) > 0 {
			t.Errorf("want snapshots to name the Secret and not to hold it: %v", err)
		}
	})
	e.Advance(40 * 24 * time.Hour)
	e.change(under + "components: {scheduler: {args: {v: '3'}}}")
}

// A chart's object of a kind that Slipway does not know gets the release's namespace, whether or not the kind is namespaced.
func TestAnObjectWithNoNamespaceOutlivesAChangeOfItsCharts(t *testing.T) {
	t.Parallel()
	e := testenv.Namespace(t)
	client, err := workload.Connect(t.Context(), e.API.Config)
	e.Must(err)
	objects, err := workload.ParseObjects(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s, namespace: %[1]s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: %[1]s}}`, e.Namespace))
	e.Must(err)
	for _, object := range objects {
		ref := workload.RefOf(object)
		ref.IfNamespaced = true
		e.Must(errors.Join(client.Apply(t.Context(), object), client.Delete(t.Context(), ref)))
	}
	_, roleErr := e.API.Kube.RbacV1().ClusterRoles().Get(t.Context(), e.Namespace, metav1.GetOptions{})
	if _, err := e.API.Kube.CoreV1().ConfigMaps(e.Namespace).Get(t.Context(), "a", metav1.GetOptions{}); roleErr != nil || !apierrors.IsNotFound(err) {
		t.Errorf("want only the ConfigMap gone: %v, %v", roleErr, err)
	}
}
