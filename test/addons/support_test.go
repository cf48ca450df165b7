// Package addons tests charts and manifests against a real API server, which is imported as a cluster. It has no nodes: see pods_test.go.
package addons

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == serverCommand {
		runServer(os.Args[2], os.Args[3], os.Args[4])
	}
	testenv.Main(m)
}

// env has the Cluster "a" in one namespace, and its add-ons in another.
type env struct {
	*testenv.Env
	target
}

// target is a namespace for add-ons.
type target struct {
	t          *testing.T
	kubeconfig string
	name       string
	objects    workload.Client
	pods       *pods
}

func newTarget(t *testing.T) target {
	space := testenv.Namespace(t)
	objects, err := workload.Connect(t.Context(), space.API.Config)
	space.Must(err)
	return target{t: t, kubeconfig: space.Kubeconfig, name: space.Namespace, objects: objects, pods: runPods(t, space.API.Kube, space.Namespace)}
}

func setUp(t *testing.T) env {
	t.Parallel()
	e := env{testenv.New(t, nil), newTarget(t)}
	e.PutSecret("access", v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: e.AdminKubeconfig()})
	return e
}

// putChart stores a chart in a Secret, and returns the path of its archive.
func (e env) putChart(secret string, files map[string]string) string {
	archive := company.Chart(e.T, files)
	e.PutSecret(secret, v1.SecretTypeAddon, map[string]string{"chart.tgz": string(archive)})
	return writeFile(e.T, archive)
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// chart returns an entry of spec.addons for the chart in the Secret of the same name. more are further fields of the entry.
func (e env) chart(name, values string, more ...string) string {
	return fmt.Sprintf("{name: %s, chart: {secret: %[1]s, namespace: %s, values: %s}, %s}", name, e.name, values, strings.Join(more, ", "))
}

// manifest returns an entry of spec.addons. NS stands for the target's namespace.
func (e env) manifest(name, objects string, more ...string) string {
	return fmt.Sprintf("{name: %s, manifest: %q, %s}", name, strings.ReplaceAll(objects, "NS", e.name), strings.Join(more, ", "))
}

func specOf(addons ...string) string {
	return "{engine: {driver: imported, credentialSecret: access}, addons: [" + strings.Join(addons, ", ") + "]}"
}

func fileOf(addons ...string) string {
	return "{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: a}, spec: " + specOf(addons...) + "}"
}

func (e env) set(addons ...string) {
	e.T.Helper()
	e.Apply("Cluster", "a", specOf(addons...))
}

// change sets the add-ons, and waits until the cluster is Ready with them.
func (e env) change(addons ...string) {
	e.T.Helper()
	e.set(addons...)
	e.Await("a", v1.ClusterReady, "")
}

func (e env) awaitAddon(name string, state v1.AddonState, text string) (found v1.AddonStatus) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		cluster := e.Cluster("a")
		for _, found = range cluster.Status.Addons {
			if cluster.Status.ObservedGeneration == cluster.Generation && found.Name == name && found.State == state && strings.Contains(found.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("want addon %s %s with %q: %+v", name, state, text, cluster.Status.Addons)
	})
	return found
}

// slipway runs a command that must end with a status, and print all the texts.
func (e env) slipway(stdin, args string, code int, texts ...string) string {
	e.T.Helper()
	output, got := clitest.Run(e.T, stdin, append(strings.Fields(args), "--kubeconfig", e.Kubeconfig, "-n", e.Namespace)...)
	if got != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		e.T.Fatalf("slipway %s: exit status %d, want %d with %q:\n%s", args, got, code, texts, output)
	}
	return output
}

func (n target) tryHelm(args ...string) (string, error) {
	cmd := exec.Command(prereq.Program(n.t, "helm"), append(args, "--namespace", n.name, "--kubeconfig", n.kubeconfig)...)
	cmd.Env = []string{"HOME=" + n.t.TempDir()}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (n target) helm(args ...string) string {
	n.t.Helper()
	output, err := n.tryHelm(args...)
	if err != nil {
		n.t.Fatalf("helm %s: %v: %s", args, err, output)
	}
	return output
}

// history returns the statuses of a release's revisions as the helm command shows them, the oldest first.
func (n target) history(release string) string {
	n.t.Helper()
	output, err := n.tryHelm("history", release, "-o", "json")
	if strings.Contains(output, "release: not found") {
		return ""
	}
	var revisions []struct{ Status string }
	if err != nil || yaml.Unmarshal([]byte(output), &revisions) != nil {
		n.t.Fatalf("helm history: %v: %s", err, output)
	}
	var statuses []string
	for _, revision := range revisions {
		statuses = append(statuses, revision.Status)
	}
	return strings.Join(statuses, " ")
}

func (n target) wantHistory(release, want string) {
	n.t.Helper()
	if got := n.history(release); got != want {
		n.t.Fatalf("the history of %s is %q, want %q", release, got, want)
	}
}

var apiVersions = map[string]string{"Deployment": "apps/v1", "Job": "batch/v1"}

func (n target) ref(kind, name string) workload.ObjectRef {
	return workload.ObjectRef{APIVersion: cmp.Or(apiVersions[kind], "v1"), Kind: kind, Namespace: n.name, Name: name}
}

// get returns nil for an object that is missing or is being deleted.
func (n target) get(kind, name string) *unstructured.Unstructured {
	n.t.Helper()
	object, err := n.objects.Get(n.t.Context(), n.ref(kind, name))
	if err != nil {
		n.t.Fatal(err)
	}
	if object != nil && object.GetDeletionTimestamp() != nil {
		return nil
	}
	return object
}

// field returns a field of an object as text, or "" if either is missing.
func (n target) field(kind, name, path string) string {
	n.t.Helper()
	if object := n.get(kind, name); object != nil {
		if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...); found {
			return fmt.Sprint(value)
		}
	}
	return ""
}

func (n target) awaitField(kind, name, path, want string) {
	n.t.Helper()
	await.Nil(n.t, func() error {
		if got := n.field(kind, name, path); got != want {
			return fmt.Errorf("%s of %s %s is %q, want %q", path, kind, name, got, want)
		}
		return nil
	})
}

// applyAs applies an object in the target's namespace as a field manager.
func (n target) applyAs(manager, text string) {
	n.t.Helper()
	objects, err := workload.ParseObjects(text)
	if err == nil {
		objects[0].SetNamespace(n.name)
		_, err = n.objects.ApplyAs(n.t.Context(), manager, objects[0])
	}
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n target) remove(kind, name string) {
	n.t.Helper()
	if err := n.objects.Delete(n.t.Context(), n.ref(kind, name)); err != nil {
		n.t.Fatal(err)
	}
}

func configMap(name, value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: NS}, data: {value: '%s'}}\n", name, value)
}

// The image of a deployment or a job may be one of those in pods_test.go.
func deployment(name, image string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %s, namespace: NS}
spec:
  replicas: 1
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: main, image: '%s'}]}
`, name, image)
}

func job(name, image, annotations string) string {
	return fmt.Sprintf(`---
apiVersion: batch/v1
kind: Job
metadata: {name: %s, namespace: NS, annotations: {%s}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: '%s'}]}}}
`, name, annotations, image)
}

// templates returns the files of a chart with one template, in which NS stands for the release's namespace.
func templates(objects ...string) map[string]string {
	return map[string]string{"templates/all.yaml": strings.ReplaceAll(strings.Join(objects, ""), "NS", "'{{ .Release.Namespace }}'")}
}

// generatedKey is a Secret whose key is generated once, as in many public charts.
const generatedKey = `---
{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  key: {{ if $old }}{{ $old.data.key }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }}
`

const claim = `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: NS},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
`
