package controllers

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	lua "github.com/yuin/gopher-lua"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/install"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

// applyAs uses server-side apply without force, so that a manager that would lose a field gets a conflict.
func applyAs(e *testenv.Env, manager, kind, name, spec string) *unstructured.Unstructured {
	e.T.Helper()
	object := &unstructured.Unstructured{}
	e.Must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: slipway.dev/v1, kind: %s, metadata: {name: %s}, spec: %s}", kind, name, spec), object))
	applied, err := e.Resource(kind).Apply(e.T.Context(), name, object, metav1.ApplyOptions{FieldManager: manager})
	e.Must(err)
	return applied
}

func luaValue(state *lua.LState, value any) lua.LValue {
	switch value := value.(type) {
	case map[string]any:
		table := state.NewTable()
		for key, item := range value {
			table.RawSetString(key, luaValue(state, item))
		}
		return table
	case int64:
		return lua.LNumber(value)
	case string:
		return lua.LString(value)
	}
	return lua.LNil
}

// verdicts returns the health that Flux and Argo CD report for a Cluster.
func verdicts(e *testenv.Env, cluster *unstructured.Unstructured) string {
	e.T.Helper()
	flux, err := status.Compute(cluster)
	e.Must(err)
	text, err := os.ReadFile("../../charts/slipway/files/argocd-health.yaml")
	e.Must(err)
	var patch struct{ Data map[string]string }
	e.Must(yaml.Unmarshal(text, &patch))
	// By default, Argo CD loads no Lua library for a health check.
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	state.SetGlobal("obj", luaValue(state, cluster.Object))
	e.Must(state.DoString(patch.Data["resource.customizations.health.slipway.dev_Cluster"]))
	return fmt.Sprint(flux.Status, " ", state.GetField(state.Get(-1), "status"))
}

func TestGitOpsToolsNeverReadAClusterAsCurrentBeforeItIs(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	const inProgress, current = "InProgress Progressing", "Current Healthy"
	// Every version of the Cluster is checked, starting with the one that the edit returns.
	follow := func(spec, end string, done func() bool) {
		t.Helper()
		edited := applyAs(e, "flux", "Cluster", "a", spec)
		if got := verdicts(e, edited); got != inProgress {
			t.Fatalf("straight after the edit to %s it is %s", spec, got)
		}
		changes, err := e.Resource("Cluster").Watch(t.Context(), metav1.ListOptions{ResourceVersion: edited.GetResourceVersion(), TimeoutSeconds: new(int64(120))})
		e.Must(err)
		defer changes.Stop()
		for change := range changes.ResultChan() {
			cluster := change.Object.(*unstructured.Unstructured)
			if got := verdicts(e, cluster); got == end && done() {
				return
			} else if got != inProgress {
				t.Fatalf("on its way to %s it is %s: %v", spec, got, cluster.Object["status"])
			}
		}
		t.Fatalf("%s never became %s", spec, end)
	}
	workers := func(count int, instanceType string) (string, string, func() bool) {
		return fmt.Sprintf("{controlPlane: {machine: {driver: simulated}}, "+
				"pools: [{name: w, replicas: %d, machine: {driver: simulated, config: {delay: 300ms, instanceType: %s}}}]}", count, instanceType),
			current, func() bool {
				running := 0
				for _, m := range e.Machines("a-w") {
					if m.Status.Phase == v1.MachineRunning && m.Labels["node.kubernetes.io/instance-type"] == instanceType {
						running++
					}
				}
				return running == count && len(e.Machines("a-w")) == count
			}
	}
	follow(workers(1, "small"))
	follow(workers(3, "small"))
	follow(workers(2, "large"))
	always := func() bool { return true }
	good, _, _ := workers(2, "large")
	follow(good[:len(good)-1]+", components: {apiServer: {args: {simulate-crash: 'yes'}}}}", "Failed Degraded", always)
	follow(workers(2, "large"))
	follow(good[:len(good)-1]+", version: nonsense}", "Failed Degraded", always)
	follow(good[:len(good)-1]+", paused: true}", "InProgress Suspended", always)
	follow(workers(2, "large"))
}

func TestApplyingTheSameManifestsTenTimesChangesNothing(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	// These manifests have every value that Go would serialize differently: durations, false and an empty list.
	manifests := [][3]string{
		{"Cluster", "a", `{paused: false, addons: [], pki: {certificateLifetime: 2000h},
		  controlPlane: {machine: {driver: simulated}, healthCheck: {notReadyTimeout: 7m}},
		  pools: [{name: w, machine: {driver: simulated}, drain: {timeout: 90s}, taints: [{key: a, effect: NoSchedule}]}]}`},
		{"MachineDeployment", "a-own", `{clusterName: a, paused: false, selector: {matchLabels: {own: "1"}}, ` +
			`template: {metadata: {labels: {own: "1"}}, spec: {roles: [worker], driver: simulated, drain: {timeout: 5m}}}}`},
		{"Machine", "a-single", `{clusterName: a, roles: [worker], driver: simulated, drain: {timeout: 5m}, ` +
			`lifecycleHooks: {preTerminate: [{name: backup, owner: me}]}}`},
	}
	stored := func() (all []*unstructured.Unstructured) {
		e.Await("a", v1.ClusterReady, "")
		e.Settle()
		for _, m := range manifests {
			object, err := e.Resource(m[0]).Get(t.Context(), m[1], metav1.GetOptions{})
			e.Must(err)
			all = append(all, object)
		}
		return all
	}
	for _, m := range manifests {
		applyAs(e, "flux", m[0], m[1], m[2])
	}
	before := stored()
	if before[0].GetGeneration() != 1 {
		t.Errorf("the server has written the Cluster's spec: %v", before[0].Object["spec"])
	}
	for range 10 {
		for i, m := range manifests {
			if applied := applyAs(e, "flux", m[0], m[1], m[2]); applied.GetResourceVersion() != before[i].GetResourceVersion() {
				was, _ := json.Marshal(before[i])
				is, _ := json.Marshal(applied)
				t.Fatalf("it was\n%s\nand is\n%s", was, is)
			}
		}
	}
	if !reflect.DeepEqual(stored(), before) {
		t.Error("the server has changed something since")
	}

	applyAs(e, "other", "Cluster", "a", "{pools: [{name: x, machine: {driver: simulated}}, {name: w, machine: {driver: simulated}, labels: {b: c}}]}")
	applyAs(e, "flux", "Cluster", "a", manifests[0][2])
	if pools := e.Cluster("a").Spec.Pools; len(pools) != 2 ||
		!slices.ContainsFunc(pools, func(p v1.Pool) bool { return len(p.Taints) == 1 && p.Labels["b"] == "c" }) {
		t.Errorf("two managers' pools are not merged: %+v", pools)
	}
}

func TestEveryListInASpecSaysHowItMerges(t *testing.T) {
	t.Parallel()
	var walk func(path string, schema apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema apiextensionsv1.JSONSchemaProps) {
		if schema.Items != nil {
			_, named := schema.Items.Schema.Properties["name"]
			if schema.XListType == nil || named && *schema.XListType != "map" {
				t.Errorf("%s needs a listType, and that is map if its items have names", path)
			}
			walk(path+"[]", *schema.Items.Schema)
		}
		for name, child := range schema.Properties {
			walk(path+"."+name, child)
		}
	}
	definitions, err := install.CRDs()
	if err != nil || len(definitions) == 0 {
		t.Fatal(err)
	}
	for _, d := range definitions {
		walk(d.Spec.Names.Kind+".spec", d.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
	}
}
