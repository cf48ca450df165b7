package controllers

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/testenv"

	corev1 "k8s.io/api/core/v1"
)

// configMapAddon returns an entry of spec.addons that has one ConfigMap of the same name.
func configMapAddon(name, namespace string) string {
	return fmt.Sprintf("{name: %s, manifest: '{apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s, namespace: %s}}'}", name, namespace)
}

func withAddons(addons ...string) string { return "addons: [" + strings.Join(addons, ", ") + "]\n" }

func (e *env) awaitObject(name string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		err := fmt.Errorf("the cluster lacks %s: %s", name, e.Cluster("a").Status.Message)
		e.Simulate("a", func(c *simulation.Cluster) {
			for _, ref := range c.Objects {
				if ref.String() == name {
					err = nil
				}
			}
		})
		return err
	})
}

// The management cluster also stands for the imported one.
func TestAnImportedClusterGetsOnlyTheAddonsThatItsSpecLists(t *testing.T) {
	t.Parallel()
	e, ctx := &env{Env: testenv.New(t, nil)}, t.Context()
	e.PutSecret("access", v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: e.AdminKubeconfig()})
	const template = `{apiVersion: v1, kind: ConfigMap, metadata: {name: chart}, data: {version: "{{ .Capabilities.KubeVersion }}"}}`
	e.PutSecret("archive", v1.SecretTypeAddon, map[string]string{"a.tgz": string(company.Chart(t, map[string]string{"templates/a.yaml": template}))})
	configMaps := e.API.Kube.CoreV1().ConfigMaps(e.Namespace)
	_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}, metav1.CreateOptions{})
	e.Must(err)
	exists := func(name string) bool {
		_, err := configMaps.Get(ctx, name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			e.Must(err)
		}
		return err == nil
	}

	const imported = "engine: {driver: imported, credentialSecret: access}\n"
	chart := "{name: app, chart: {secret: archive, namespace: " + e.Namespace + "}}"
	e.change(imported + withAddons(chart, configMapAddon("ours", e.Namespace), configMapAddon("theirs", e.Namespace)))
	fromChart, err := configMaps.Get(ctx, "chart", metav1.GetOptions{})
	e.Must(err)
	if version := e.Cluster("a").Status.Version; !strings.HasPrefix(version, fromChart.Data["version"]) || !exists("ours") {
		t.Errorf("the cluster runs %s, and its chart has %v; the other add-on exists: %t", version, fromChart.Data, exists("ours"))
	}

	e.Must(configMaps.Delete(ctx, "ours", metav1.DeleteOptions{}))
	e.Advance(time.Hour)
	await.Nil(t, func() error {
		_, err := configMaps.Get(ctx, "ours", metav1.GetOptions{})
		return err
	})

	e.Apply("Cluster", "a", imported+"approval: Manual\n"+withAddons(chart))
	plan := e.Await("a", v1.ClusterUpdating, "slipway approve").Status.Plan
	deletes := slices.ContainsFunc(plan.Actions, func(a v1.Action) bool { return a.Verb == v1.VerbDelete && strings.HasSuffix(a.Target, "/ours") })
	if !deletes || !exists("ours") {
		t.Fatalf("want the deletion to be shown and held: %+v", plan)
	}
	e.slipway("approve", "a", plan.Hash)
	e.Await("a", v1.ClusterReady, "")
	if exists("ours") || !exists("theirs") {
		t.Errorf("after pruning, Slipway's object exists: %t, and the cluster's own: %t", exists("ours"), exists("theirs"))
	}
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	if !exists("chart") {
		t.Error("deleting the Cluster has deleted an object in it")
	}

	// The server's own access must not be available to whoever can create a Cluster.
	e.Apply("Cluster", "self", "engine: {driver: local}\n"+withAddons(configMapAddon("ours", e.Namespace)))
	e.Await("self", v1.ClusterFailed, "spec.addons")
}

func TestAChartThatCannotBeFetchedHoldsUpNoOtherChange(t *testing.T) {
	t.Parallel()
	root := company.Root(t)
	archive := company.Chart(t, map[string]string{"templates/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Values.name }}'}}"})
	var down atomic.Bool
	origin := company.Serve(t, company.Secure(t, company.Listen(t), root, "charts.test"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(archive)
	}))
	proxy := company.Serve(t, company.Listen(t), company.Proxy("u", "password", origin))
	route := fmt.Sprintf("trustedCAs: %q\nproxy: {url: 'http://%s', credentialSecret: proxy}\n", root.Cert, proxy)
	chart := func(name string) string {
		return "{name: app, chart: {url: 'https://charts.test/app.tgz', values: {name: " + name + "}}}"
	}
	e := &env{Env: testenv.New(t, nil)}
	e.PutSecret("proxy", v1.SecretTypeProxy, map[string]string{"username": "u", "password": "password"})
	e.change(spec(1, loneWorker) + route + withAddons(chart("one"), configMapAddon("old", "default")))

	down.Store(true)
	changed := spec(1, twoWorkers) + route + withArg("kubelet", "max-pods: '77'") + withAddons(chart("two"), configMapAddon("new", "default"))
	e.Apply("Cluster", "a", changed+"approval: Manual")
	var plan *v1.Plan
	await.Nil(t, func() error {
		if plan = e.Cluster("a").Status.Plan; plan == nil {
			return fmt.Errorf("there is no plan: %s", e.Cluster("a").Status.Message)
		}
		return nil
	})
	if text := fmt.Sprint(plan.Actions); !strings.Contains(text, "addon/app") || !strings.Contains(text, "ConfigMap default/old") {
		t.Errorf("the plan lacks what follows once the chart is fetched: %s", text)
	}
	e.slipway("approve", "a", plan.Hash)
	e.awaitObject("ConfigMap default/new")
	await.Nil(t, func() error {
		machines := e.Instances()
		for _, m := range machines {
			if m.NodeConfig == nil || !strings.Contains(fmt.Sprint(m.NodeConfig.Processes), "max-pods=77") {
				return fmt.Errorf("%s lacks the flag", m.Ref.Name)
			}
		}
		if nodes := e.Cluster("a").Status.Nodes; nodes == nil || nodes.Summary != "3/3" || e.State("a").Attempt != nil {
			return fmt.Errorf("the nodes are %+v: %s", nodes, e.Cluster("a").Status.Message)
		}
		return nil
	})
	e.Restart()
	if status := e.Await("a", v1.ClusterUpdating, "503").Status; conditions.True(status.Conditions, v1.ConditionUpdated) {
		t.Error("the cluster counts as updated without its chart")
	}
	// The removed object may have moved into the chart.
	e.wantObjects(true, "ConfigMap default/one", "ConfigMap default/old")

	// The approval covers the chart too.
	down.Store(false)
	e.Advance(time.Minute)
	e.Await("a", v1.ClusterReady, "")
	e.wantObjects(true, "ConfigMap default/two", "ConfigMap default/new")
	e.wantObjects(false, "ConfigMap default/one", "ConfigMap default/old")
}

func TestARefusedAddonRollsBackItsChangeAndKeepsTheDNSThatItWasToReplace(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, loneWorker))
	changed := spec(1, loneWorker) + "components: {dns: {disabled: true}, scheduler: {args: {v: '3'}}}\n"
	e.log()
	e.Apply("Cluster", "a", changed+withManifest("{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: dns}}"))
	e.awaitFirstWait("AddonKindUnknown")
	e.Advance(3 * time.Minute)
	e.Await("a", v1.ClusterFailed, "Deploymnet")
	e.awaitServing()
	e.wantObjects(true, "Deployment kube-system/coredns")
	e.Advance(time.Minute)
	await.Nil(t, func() error {
		if failure := e.Cluster("a").Status.Failure; failure == nil || failure.Attempts < 2 {
			return fmt.Errorf("the add-on was not retried: %+v", failure)
		}
		return nil
	})
	if restarts := e.log(); len(restarts) != 2 {
		t.Errorf("want a change and a rollback of the scheduler, and no restart for the retry: %q", restarts)
	}
	e.change(changed + withManifest("{apiVersion: apps/v1, kind: Deployment, metadata: {name: dns}}"))
	e.wantObjects(true, "Deployment dns")
	e.wantObjects(false, "Deployment kube-system/coredns")
}

func TestAddonsAreAppliedAgainAfterARestore(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, loneWorker))
	e.says(0, "snapshot create a before")
	e.change(spec(1, loneWorker) + withAddons(configMapAddon("late", "default")))
	e.Simulate("a", func(c *simulation.Cluster) { delete(c.Objects, "/ConfigMap/default/late") })
	e.says(0, "snapshot restore a before --yes")
	e.awaitObject("ConfigMap default/late")
}

// storeAsFirstRelease moves the list of the add-ons' objects into the engine's state, where the first release kept it.
func (e *env) storeAsFirstRelease() {
	e.T.Helper()
	state := e.State("a")
	var engine map[string]json.RawMessage
	var inventory applyset.Inventory
	e.Must(json.Unmarshal(state.Engine, &engine))
	e.Must(json.Unmarshal(state.Engine, &inventory))
	inventory.Merge(state.Addons.Inventory)
	text, err := json.Marshal(inventory)
	e.Must(err)
	e.Must(json.Unmarshal(text, &engine))
	state.Engine, err = json.Marshal(engine)
	e.Must(err)
	state.Addons = nil
	e.Must(store.New(e.API.Kube.CoreV1()).Save(e.T.Context(), state))
}

// test/compat repeats this with the state that the first release really wrote.
func TestTheObjectsThatTheEngineListedAreStillPrunedAndRetained(t *testing.T) {
	t.Parallel()
	base := spec(1, loneWorker)
	e := setUp(t, base)
	theirs := workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Namespace: "default", Name: "theirs"}
	e.Simulate("a", func(c *simulation.Cluster) { c.Objects[theirs.Key()] = theirs })
	const corefile = "{name: dns, manifest: '{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system, annotations: {plugin: log}}}'}"
	stays := configMapAddon("stays", "default")
	e.change(base + withAddons(stays, corefile, configMapAddon("leaves", "default"), configMapAddon("theirs", "default")))
	e.Stop()
	e.storeAsFirstRelease()
	e.Apply("Cluster", "a", base+"approval: Manual\n"+withAddons(stays))
	e.Start()

	plan := e.Await("a", v1.ClusterUpdating, "slipway approve").Status.Plan
	var pruned []string
	for _, action := range plan.Actions {
		if action.Verb == v1.VerbDelete || action.Verb == v1.VerbKeep {
			pruned = append(pruned, fmt.Sprint(action.Verb, " ", action.Target))
		}
	}
	if want := []string{"Keep ConfigMap default/theirs", "Delete ConfigMap default/leaves"}; !slices.Equal(pruned, want) {
		t.Errorf("the plan has %q, want %q", pruned, want)
	}
	e.Settle()
	e.Restart()
	e.wantObjects(true, "ConfigMap default/leaves")
	e.slipway("approve", "a", plan.Hash)
	e.Await("a", v1.ClusterReady, "")
	e.wantObjects(false, "ConfigMap default/leaves")
	e.wantObjects(true, "ConfigMap default/stays", "ConfigMap default/theirs", "ConfigMap kube-system/coredns", "Deployment kube-system/coredns")
	if plugin := e.corefilePlugin(); plugin != "" {
		t.Errorf("the Corefile still has %q", plugin)
	}
}
