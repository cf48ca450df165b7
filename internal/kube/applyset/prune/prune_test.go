package prune_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// cluster is a namespace of a real API server, which stands for a managed cluster.
type cluster struct {
	*testenv.Env
	client workload.Client
}

func connect(t *testing.T) cluster {
	t.Parallel()
	e := testenv.Namespace(t)
	client, err := workload.Connect(t.Context(), e.API.Config)
	e.Must(err)
	return cluster{e, client}
}

func (c cluster) parse(text string) *unstructured.Unstructured {
	objects, err := workload.ParseObjects(strings.ReplaceAll(text, "$NS", c.Namespace))
	c.Must(err)
	return objects[0]
}

func (c cluster) apply(text string) prune.Candidate {
	c.T.Helper()
	object := c.parse(text)
	retained, err := prune.Apply(c.T.Context(), c.client, object)
	c.Must(err)
	return prune.Candidate{Ref: workload.RefOf(object), Retained: retained}
}

func (c cluster) get(ref workload.ObjectRef) *unstructured.Unstructured {
	live, err := c.client.Get(c.T.Context(), ref)
	c.Must(err)
	return live
}

// want prunes the candidates, and checks the first: it is deleted if reason is empty, and else stays for that reason.
func (c cluster) want(reason string, candidates ...prune.Candidate) {
	c.T.Helper()
	retained, err := prune.Run(c.T.Context(), c.client, candidates, nil)
	c.Must(err)
	ref, live := candidates[0].Ref, c.get(candidates[0].Ref)
	deleted := live == nil || live.GetDeletionTimestamp() != nil
	if deleted != (reason == "") || !deleted && !strings.Contains(retained[0].Retained, reason) {
		c.T.Errorf("%s: deleted is %t, retained are %v; want the reason %q", ref, deleted, retained, reason)
	}
}

func configMap(name, metadata string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: $NS, %s}, data: {a: b}}", name, metadata)
}

func claim(name, metadata string) string {
	const spec = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: $NS, %s}, spec: %s}", name, metadata, spec)
}

const optIn = `annotations: {slipway.dev/prune: "true"}`

func TestWhatHoldsDataIsPrunedOnlyIfItOptsIn(t *testing.T) {
	c := connect(t)
	c.want("", c.apply(configMap("plain", "")))
	c.want("", c.apply(configMap("templated", "annotations: null")))
	c.want("annotation", c.apply(configMap("marked", `annotations: {slipway.dev/prune: "false"}`)))
	c.want("annotation", c.apply(configMap("helm", `annotations: {helm.sh/resource-policy: keep}`)))
	c.want("annotation", c.apply(claim("misspelt", `annotations: {slipway.dev/prune: "ture"}`)))
	c.want("data", c.apply(claim("kept", "")))
	c.want("", c.apply(claim("scratch", optIn)))
	c.want("data", c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-kept}}"))
	c.want("", c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-scratch, "+optIn+"}}"))
	c.want("data", c.apply("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.$NS.example.com}, "+
		"spec: {group: $NS.example.com, scope: Namespaced, names: {plural: things, kind: Thing}, "+
		"versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}"))
}

func TestANamespaceThatOptsInStaysForAClaimThatDoesNot(t *testing.T) {
	c := connect(t)
	namespace := c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-shop, " + optIn + "}}")
	c.want("would delete PersistentVolumeClaim", namespace, c.apply(strings.ReplaceAll(claim("db", ""), "$NS", "$NS-shop")))
}

func TestWhatWasThereBeforeIsNeverPruned(t *testing.T) {
	c := connect(t)
	create := func(name string) prune.Candidate {
		object := c.parse(configMap(name, ""))
		resource := object.GroupVersionKind().GroupVersion().WithResource("configmaps")
		_, err := c.API.Dynamic.Resource(resource).Namespace(c.Namespace).Create(t.Context(), object, metav1.CreateOptions{FieldManager: "kubectl"})
		c.Must(err)
		return prune.Candidate{Ref: workload.RefOf(object)}
	}
	create("theirs")
	c.apply(configMap("theirs", optIn))
	if again := c.apply(configMap("theirs", optIn)); again.Retained == "" {
		t.Error("a second apply has claimed the object")
	}
	c.want("existed before", c.apply(configMap("theirs", optIn)))
	c.want("existed before", create("listed-and-never-applied"))

	ours := c.apply(configMap("replaced", ""))
	c.Must(c.client.Delete(t.Context(), ours.Ref))
	create("replaced")
	c.want("existed before", ours)
}

func TestAnObjectWithoutARecordOfItsOriginIsJudgedByItsManagers(t *testing.T) {
	c := connect(t)
	unrecorded := func(name string) prune.Candidate {
		object := c.parse(configMap(name, ""))
		c.Must(c.client.Apply(t.Context(), object))
		return prune.Candidate{Ref: workload.RefOf(object)}
	}
	c.want("", unrecorded("ours"))

	theirs := unrecorded("theirs")
	const managers = `{"metadata":{"managedFields":[
		{"manager":"kubectl","operation":"Update","apiVersion":"v1","time":"2020-01-01T00:00:00Z","fieldsType":"FieldsV1","fieldsV1":{"f:data":{}}},
		{"manager":"slipway","operation":"Apply","apiVersion":"v1","time":"2021-01-01T00:00:00Z","fieldsType":"FieldsV1","fieldsV1":{"f:data":{"f:a":{}}}}]}}`
	_, err := c.API.Kube.CoreV1().ConfigMaps(c.Namespace).Patch(t.Context(), "theirs", types.MergePatchType, []byte(managers), metav1.PatchOptions{})
	c.Must(err)
	c.want("existed before", theirs)
}

func TestTheOwnerOfAClaimAndASecretWithGeneratedDataStay(t *testing.T) {
	c := connect(t)
	ownedBy := func(owner prune.Candidate) string {
		return fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %q}]", owner.Ref.Name, c.get(owner.Ref).GetUID())
	}
	database := c.apply(configMap("database", ""))
	c.apply(claim("data-0", ownedBy(c.apply(configMap("set", ownedBy(database))))))
	c.want("/data-0", database)

	secret := func(name string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: " + name + ", namespace: $NS}, stringData: {a: b}}"
	}
	c.want("", c.apply(secret("written")))
	generated := c.apply(secret("generated"))
	patch := []byte(`{"data":{"key":"a2V5"}}`)
	_, err := c.API.Kube.CoreV1().Secrets(c.Namespace).Patch(t.Context(), "generated", types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "operator"})
	c.Must(err)
	c.want("another program", generated)
}
