package workload_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestADrainNamesTheBudgetAndDoesNotWaitForADeadNode(t *testing.T) {
	e := testenv.Namespace(t)
	client, err := workload.Connect(t.Context(), e.API.Config)
	e.Must(err)
	objects, err := workload.ParseObjects(`
{apiVersion: v1, kind: Node, metadata: {name: node}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: s}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, labels: {app: db}}, spec: {nodeName: node, serviceAccountName: s, containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: node, serviceAccountName: s, containers: [{name: c, image: i}]}}`)
	e.Must(err)
	core := e.API.Kube.CoreV1()
	for _, object := range objects {
		if object.GetKind() != "Node" {
			object.SetNamespace(e.Namespace)
		}
		if e.Must(client.Apply(t.Context(), object)); object.GetKind() == "Pod" {
			running := []byte(`{"status":{"phase":"Running"}}`)
			_, err := core.Pods(e.Namespace).Patch(t.Context(), object.GetName(), "application/merge-patch+json", running, metav1.PatchOptions{}, "status")
			e.Must(err)
		}
	}
	obstacles, err := client.Drain(t.Context(), "node")
	if err != nil || len(obstacles) != 2 || obstacles[0].Pod != e.Namespace+"/db" || obstacles[0].Budget != "keep" || obstacles[1].Budget != "" {
		t.Fatalf("%+v, %v", obstacles, err)
	}
	node, err := core.Nodes().Get(t.Context(), "node", metav1.GetOptions{})
	if e.Must(err); !node.Spec.Unschedulable {
		t.Error("the Node is not cordoned")
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	_, err = core.Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
	e.Must(err)
	e.Must(client.Delete(t.Context(), workload.RefOf(objects[2])))
	if obstacles, err := client.Drain(t.Context(), "node"); err != nil || len(obstacles) > 0 {
		t.Errorf("%+v, %v", obstacles, err)
	}
}
