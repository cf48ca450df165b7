package controllers

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// written returns everything that a command could have changed: each resource's generation, annotations and deletion, and the Secrets.
func (e *env) written() map[string]string {
	e.T.Helper()
	all := map[string]string{}
	for _, kind := range []string{"Cluster", "ControlPlane", "MachineDeployment", "MachineSet",
		"Machine", "Operation", "EtcdSnapshot", "Host", "Secret", "ConfigMap"} {
		list, err := e.Resource(kind).List(e.T.Context(), metav1.ListOptions{})
		e.Must(err)
		for _, item := range list.Items {
			all[kind+"/"+item.GetName()] = fmt.Sprint(item.GetGeneration(), item.GetAnnotations(), item.GetDeletionTimestamp(), item.Object["data"])
		}
	}
	return all
}

// wantRefused runs a command that must exit with 2, print all the texts, and write nothing. The controllers must be stopped.
func (e *env) wantRefused(stdin, args string, texts ...string) {
	e.T.Helper()
	before := e.written()
	output, code := e.try(stdin, strings.Fields(args)...)
	for _, text := range texts {
		if code != 2 || !strings.Contains(output, text) {
			e.T.Errorf("slipway %s: exit status %d, want 2 with %q:\n%s\n%s", args, code, text, stdin, output)
		}
	}
	if !maps.Equal(before, e.written()) {
		e.T.Fatalf("slipway %s has changed something:\n%s\n%s", args, stdin, output)
	}
}

// shop returns the manifest of cluster a, with extra fields.
func shop(replicas int, more string) string {
	return document("a",
		fmt.Sprintf("{controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: %d, machine: {driver: simulated}}], %s}", replicas, more))
}

func TestWithoutATerminalOnlyDestructiveCommandsNeedYes(t *testing.T) {
	t.Parallel()
	const older = "version: v1.33.4"
	e := setUp(t, spec(1, twoWorkers)+older)
	e.PutSecret("key", v1.SecretTypeSnapshotKey, map[string]string{"key": "the-only-copy"})
	e.Apply("Host", "h", "{address: 192.0.2.1, credentialSecret: ssh}")
	e.says(0, "snapshot create a first")
	old := e.Names("a-w")
	e.says(0, "rollout restart a w --yes")
	e.awaitReplaced("a-w", 2, old...)
	e.Settle()
	e.Stop()
	machine := e.Names("a-w")[0]
	resource := func(kind, metadata, rest string) string {
		return fmt.Sprintf("{apiVersion: slipway.dev/v1, kind: %s, metadata: {%s}, %s}", kind, metadata, rest)
	}

	for _, args := range []string{
		"delete cluster a", "delete cluster a --abandon", "delete machine " + machine,
		"delete machine --discard-data " + machine, "delete snapshot first", "delete host h",
		"scale a w --replicas 1", "upgrade a --to v1.34.3", "rollout restart a w", "rollout restart a control-plane", "rollout undo a w",
		"snapshot restore a first", "snapshot delete a first", "rotate-certs a --ca", "rotate-certs a --encryption-key", "rotate-certs a --service-account-key",
		"node reboot " + machine, "host clean --rke1 h",
	} {
		for _, answer := range []string{"n\n", "y\n"} {
			e.wantRefused(answer, args+" --timeout 20s", "--yes")
		}
	}
	for _, file := range []string{
		shop(1, older),
		shop(2, "version: v1.34.3"),
		strings.Replace(shop(2, older), "replicas: 2, machine: {driver: simulated", "replicas: 2, machine: {driver: simulated, config: {instanceType: big}", 1),
		// The new cluster is harmless, and is not created either.
		document("b", "{engine: {driver: simulated}}") + shop(1, older),
		// Without a plan, the effects of the edit are unknown.
		shop(2, older+", registries: [{host: hub.example.com, credentialSecret: later}]"),
		resource("Operation", "name: o", "spec: {clusterName: a, type: Restore, snapshot: first}"),
		resource("EtcdSnapshot", "name: first, annotations: {slipway.dev/delete-snapshot: 'true'}", "spec: {clusterName: a}"),
		"{apiVersion: v1, kind: Secret, metadata: {name: key}, type: slipway.dev/snapshot-key, stringData: {key: another}}",
	} {
		e.wantRefused(file, "apply -f -", "--yes")
		e.wantRefused(file, "up --wait=false -f -", "--yes")
	}

	for _, c := range []struct{ stdin, args string }{
		{shop(2, older), "apply -f -"},
		{shop(3, older), "apply -f -"},
		{shop(3, older+", components: {kubelet: {args: {max-pods: '50'}}}"), "up --wait=false -f -"},
		{document("b", "{engine: {driver: simulated}}"), "apply -f -"},
		{document("c", "{controlPlane: {machine: {driver: simulated}}, registries: [{host: hub.example.com, credentialSecret: later}]}"), "apply -f -"},
		{"", "scale a w --replicas 4"},
		{"", "scale a control-plane --replicas 3"},
		{"", "rollout pause a w"},
		{"", "rollout resume a w"},
		{"", "snapshot create a second --wait=false"},
		{"", "rotate-certs a --wait=false"},
		{"", "node maintain --wait=false " + machine},
		{"", "node resume --wait=false " + machine},
		{"", "retry a"},
		{"", "scale a w --replicas 1 --yes"},
		// That spec is already stored, so storing it again starts nothing.
		{"", "scale a w --replicas 1"},
		{"", "delete cluster a --yes --wait=false"},
	} {
		if output, code := e.try(c.stdin, strings.Fields(c.args)...); code != 0 {
			t.Errorf("slipway %s: exit status %d:\n%s\n%s", c.args, code, c.stdin, output)
		}
	}
}

func TestASpecThatPlanRefusesIsNeverWritten(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers)+"version: v1.34.3")
	e.Settle()
	e.Stop()
	const waits = ", registries: [{host: hub.example.com, credentialSecret: later}]"
	others := document("0-waits", "{controlPlane: {machine: {driver: simulated}}"+waits+"}") +
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: new, labels: {slipway.dev/config: 'true'}}, data: {a: b}}\n"
	for _, c := range []struct{ fields, blamed string }{
		{"version: v1.33.4", "standard input:6: spec.version"},
		{"network: {podCIDRs: [10.99.0.0/16]}", "spec.network"},
		{"cloudProvider: external", "spec.cloudProvider"},
		// The missing Secret does not hide the invalid field.
		{"version: v1.33.4" + waits, "spec.version"},
		{"network: {podCIDRs: [10.99.0.0/16]}" + waits, "spec.network"},
	} {
		for _, args := range []string{"plan -f -", "apply -f -", "apply --yes -f -", "up --yes --wait=false -f -"} {
			e.wantRefused(others+shop(2, c.fields), args, c.blamed)
		}
	}
	e.wantRefused(others+document("a", "{engine: {driver: simulated}}"), "apply --yes -f -", "spec.engine.driver")
	e.wantRefused("", "upgrade a --to v1.33.4 --yes", "spec.version")

	for _, args := range []string{"plan -f -", "apply --yes -f -"} {
		if output, code := e.try(others+shop(2, "version: v1.34.3"+waits), strings.Fields(args)...); code != 0 || !strings.Contains(output, `"later"`) {
			t.Errorf("slipway %s of a spec that waits: exit status %d:\n%s", args, code, output)
		}
	}
	// A spec that kubectl has stored can be corrected, and its rollouts can be paused meanwhile.
	e.Patch("Cluster", "a", "spec: {version: v1.33.4, registries: null}")
	e.wantRefused("", "scale a w --replicas 3 --yes", "spec.version")
	e.says(0, "rollout pause a w")
	if output, code := e.try(shop(2, "version: v1.34.3"), "apply", "-f", "-"); code != 0 {
		t.Error(output)
	}
}

func TestScalingDownWaitsForApproval(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers)+"approval: Manual")
	held := func(prefix string, count int, args string) {
		t.Helper()
		names := e.Names("a-")
		e.says(0, args+" --yes", "approv")
		plan := e.Await("a", v1.ClusterUpdating, "slipway approve a").Status.Plan
		e.wantUntouched("a-", names)
		e.says(2, "approve a", "--yes")
		e.says(0, "approve a "+plan.Hash)
		e.awaitReplaced(prefix, count)
		e.Settle()
	}
	held("a-w", 1, "scale a w --replicas 1")
	held("a-control-plane", 1, "scale a control-plane --replicas 1")

	// The pool was scaled directly, and the spec already has the requested size.
	e.Patch("MachineDeployment", "a-w", "spec: {replicas: 2}", "scale")
	e.awaitReplaced("a-w", 2)
	held("a-w", 1, "scale a-w --replicas 1")

	// A paused pool accepts a new config without approval. Its rollout then needs approval.
	e.says(0, "rollout pause a w")
	e.Patch("Cluster", "a", "spec: {pools: [{name: w, replicas: 1, paused: true, machine: {driver: simulated, config: {instanceType: big}}}]}")
	e.Settle()
	old := e.Names("a-w")
	held("a-w", 1, "rollout resume a w")
	e.awaitReplaced("a-w", 1, old...)
	held("a-w", 1, "rollout undo a w")

	e.says(0, "scale a w --replicas 2 --wait")
	if names := e.Names("a-w"); len(names) != 2 {
		t.Errorf("growing needs no approval, and the pool has %v", names)
	}

	e.Apply("MachineDeployment", "own", "{clusterName: a, replicas: 1, selector: {matchLabels: {own: 'yes'}}, "+
		"template: {metadata: {labels: {own: 'yes'}}, spec: {driver: simulated, roles: [worker]}}}")
	e.says(1, "scale own --replicas 0 --yes", "cannot wait for approval")
}

func TestDiscardingAMachinesDataIsExplicit(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Stop()
	name := e.Names("a-w")[0]
	e.Patch("Machine", name, "status: {localData: {claims: [shop/db], unmanagedPods: [shop/debug]}}", "status")
	e.wantRefused("", "delete pool a-w --discard-data --yes", "is for a cluster or a machine")
	e.says(0, "delete machine --yes --abandon --wait=false "+name, "is held until", "shop/db", "shop/debug")
	if _, set := e.machine(name).Annotations[v1.AnnotationDiscardData]; set {
		t.Fatal("the data is discarded unasked")
	}
	e.says(0, "delete machine --yes --discard-data --wait=false "+name, "is destroyed: shop/db")
	if e.machine(name).Annotations[v1.AnnotationDiscardData] != "true" {
		t.Error("a machine that is being deleted does not take --discard-data")
	}
}
