package addons

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func takingOver(chart string) string {
	return strings.Replace(chart, "chart: {", "chart: {takeOver: true, ", 1)
}

func TestAReleaseOfSomeoneElseIsTakenOverOnlyOnRequest(t *testing.T) {
	e := setUp(t)
	migrate := hook("migrate", "{{ .Values.tag }}", "pre-upgrade", 0, "hook-failed")
	archive := e.putChart("app", templates(generatedKey, configMap("app", "{{ .Values.tag }}"), migrate))
	// This is how Helm 3 applies objects.
	e.helm("install", "app", archive, "--set", "tag=theirs", "--server-side=false")
	key := e.field("Secret", "db", "data.key")

	e.set(e.chart("app", "{tag: ours}"))
	if wait := e.Await("a", v1.ClusterFailed, "Slipway did not install it").Status.Waits[0]; !strings.Contains(wait.Remedy, "takeOver") {
		t.Errorf("the wait is %+v", wait)
	}
	e.change()
	e.wantHistory("app", "deployed")

	// A take-over that fails leaves the release theirs.
	e.set(takingOver(e.chart("app", "{tag: "+imageFails+"}")))
	e.Await("a", v1.ClusterFailed, "rolled back")
	e.change()
	e.wantHistory("app", "superseded failed deployed")

	e.change(takingOver(e.chart("app", "{tag: ours}")))
	e.change(e.chart("app", "{tag: ours}"))
	e.wantHistory("app", "superseded failed superseded deployed")
	if got := e.field("ConfigMap", "app", "data.value"); got != "ours" || e.field("Secret", "db", "data.key") != key {
		t.Errorf("the value is %s, or the key has changed", got)
	}
	e.change()
	e.wantHistory("app", "")
}

func TestAnObjectThatExistsIsTakenOverOnlyOnRequestAndNeverDeleted(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("theirs", "ours"), hook("first", "ok", "pre-install", 0, "hook-succeeded")))
	e.applyAs("kubectl", configMap("theirs", "theirs"))
	e.set(e.chart("app", "{a: 1}"))
	e.Await("a", v1.ClusterFailed, "ConfigMap "+e.name+"/theirs exists, and belongs to no Helm release")
	if e.wantHistory("app", ""); e.pods.takeRuns() != "" {
		t.Error("a hook has run before the refusal")
	}
	e.change(takingOver(e.chart("app", "{a: 1}")))
	e.change(e.chart("app", "{a: 2}"))
	e.change()
	e.awaitField("ConfigMap", "theirs", "data.value", "ours")
}

func TestUpgradesAndUninstallationsKeepWhatHoldsData(t *testing.T) {
	e := setUp(t)
	const empty = "---\n{apiVersion: v1, kind: Secret, metadata: {name: filled-later}}\n"
	disposable := strings.Replace(claim, "name: data", "name: scratch, annotations: {slipway.dev/prune: 'true'}", 1)
	e.putChart("app", templates(
		"{{ if .Values.first }}\n"+strings.Replace(claim, "name: data", "name: first", 1)+"{{ end }}\n",
		claim, disposable, empty, generatedKey, "---\n"+crd(e.group())+"\n",
	))
	e.change(e.chart("app", "{first: true}"))
	e.applyAs("operator", "{apiVersion: v1, kind: Secret, metadata: {name: filled-later}, data: {key: aHVzaA==}}")
	e.change(e.chart("app", "{first: false}"))
	e.slipway(fileOf(), "plan -f - --field-manager test", 0, "Delete addon/app", "Keep PersistentVolumeClaim "+e.name+"/data", "Keep Secret "+e.name+"/db")
	key := e.field("Secret", "db", "data.key")
	e.change()

	e.wantHistory("app", "")
	for object, kept := range map[string]bool{
		"PersistentVolumeClaim first": true, "PersistentVolumeClaim data": true, "Secret filled-later": true,
		"PersistentVolumeClaim scratch": false, "Secret db": true,
	} {
		if kind, name, _ := strings.Cut(object, " "); (e.get(kind, name) != nil) != kept {
			t.Errorf("want %s kept: %t", object, kept)
		}
	}
	e.applyAs("someone", "{apiVersion: "+e.group()+"/v1, kind: Thing, metadata: {name: the-crd-is-kept}}")
	e.AwaitEvent("it may hold data")

	// What was kept belongs to the release again when that comes back. No controller here removes the finalizer of a claim.
	claims := e.API.Kube.CoreV1().PersistentVolumeClaims(e.name)
	_, err := claims.Patch(t.Context(), "scratch", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	e.Must(err)
	uid := e.field("PersistentVolumeClaim", "data", "metadata.uid")
	e.change(e.chart("app", "{first: true}"))
	e.awaitField("PersistentVolumeClaim", "data", "metadata.uid", uid)
	e.awaitField("Secret", "db", "data.key", key)
}

func TestSecretsOutliveAReleaseOnlyBesideVolumes(t *testing.T) {
	const disposable = "---\n{apiVersion: v1, kind: Secret, metadata: {name: token, annotations: {slipway.dev/prune: 'true'}}}\n"
	for name, c := range map[string]struct{ volume, verb string }{
		"no volume":               {"", "Delete"},
		"a claim that Helm keeps": {strings.Replace(claim, "name: data", "name: data, annotations: {helm.sh/resource-policy: keep}", 1), "Keep"},
	} {
		t.Run(name, func(t *testing.T) {
			e := setUp(t)
			e.putChart("app", templates(generatedKey, disposable+c.volume))
			e.change(e.chart("app", "{}"))
			e.slipway(fileOf(), "plan -f - --field-manager test", 0, c.verb+" Secret "+e.name+"/db", "Delete Secret "+e.name+"/token")
			e.change()
			e.wantHistory("app", "")
			if kept := e.get("Secret", "db") != nil; kept != (c.verb == "Keep") || e.get("Secret", "token") != nil {
				t.Errorf("want the token deleted, and for the key: %s; the key was kept: %t", c.verb, kept)
			}
		})
	}
}

func TestAnObjectMovesBetweenManifestsAndChartsWithoutBeingRecreated(t *testing.T) {
	e := setUp(t)
	for _, name := range []string{"one", "two"} {
		e.putChart(name, templates(strings.Replace(configMap("moves", "{{ .Release.Name }}"), "value:", name+": x, value:", 1)))
	}
	e.change(e.manifest("plain", strings.Replace(configMap("moves", "plain"), "value:", "stale: x, value:", 1)))
	uid := e.field("ConfigMap", "moves", "metadata.uid")
	for _, step := range []struct{ addon, want string }{
		{e.chart("one", "{a: 1}"), "one:x value:one"},
		{e.chart("two", "{a: 1}"), "two:x value:two"},
		{e.manifest("plain", configMap("moves", "plain")), "value:plain"},
	} {
		e.change(step.addon)
		if data := e.field("ConfigMap", "moves", "data"); data != "map["+step.want+"]" || e.field("ConfigMap", "moves", "metadata.uid") != uid {
			t.Fatalf("want the same object with %s; it has %s", step.want, data)
		}
	}
	e.set(e.manifest("plain", configMap("moves", "plain")), e.chart("one", "{a: 1}"))
	e.Await("a", v1.ClusterFailed, "is also in addon plain")
}

func TestAnUninstallationWhoseHookFailsIsRetriedAndDeletesNothing(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", "1"), hook("export", imageMissing, "pre-delete", 0, "before-hook-creation")))
	e.change(e.chart("app", "{a: 1}", "timeout: 3s"))
	e.set()
	e.Await("a", v1.ClusterFailed, "has not completed within 3s")
	e.awaitAddon("app", v1.AddonFailed, "cannot be uninstalled")
	e.awaitField("ConfigMap", "app", "data.value", "1")
	e.pods.setPullable(true)
	e.slipway("", "retry a", 0)
	if status := e.Await("a", v1.ClusterReady, "").Status; len(status.Addons) > 0 || e.get("ConfigMap", "app") != nil {
		t.Errorf("the add-ons are %+v", status.Addons)
	}
}

func TestAClusterThatIsImportedAgainFindsItsReleasesUpToDate(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", "{{ randAlpha 9 }}")))
	e.change(e.chart("app", "{a: 1}"))
	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	e.change(e.chart("app", "{a: 1}"))
	e.wantHistory("app", "deployed")
}

func TestATakeOverTakesNothingFromAnotherAddon(t *testing.T) {
	e := setUp(t)
	for _, name := range []string{"one", "two"} {
		e.putChart(name, templates(configMap("shared", name)))
	}
	e.change(e.chart("one", "{a: 1}"))
	e.set(e.chart("one", "{a: 1}"), takingOver(e.chart("two", "{a: 1}")))
	e.Await("a", v1.ClusterFailed, "is also in addon one")
}
