package workload_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestOnlyAdmittedKubeletsRegisterAndADeletedNodeKeepsNoPods(t *testing.T) {
	e := testenv.Namespace(t)
	client, err := workload.Connect(t.Context(), e.API.Config)
	e.Must(err)
	// This API server has no Node authorizer, so a role gives kubelets their rights.
	applyAll(e, client, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubelets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: s, namespace: $NAMESPACE}}
---
{apiVersion: v1, kind: Pod, metadata: {name: left, namespace: $NAMESPACE}, spec: {nodeName: member, serviceAccountName: s, containers: [{name: c, image: i}]}}`)
	want := func(kubelet, node string, admitted bool) {
		t.Helper()
		config := rest.CopyConfig(e.API.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + kubelet, Groups: []string{"system:nodes"}}
		nodes := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes()
		await.Nil(t, func() error {
			_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if admitted && err != nil || !admitted && !apierrors.IsForbidden(err) {
				return fmt.Errorf("the kubelet %s registers %s: %w", kubelet, node, err)
			}
			return nil
		})
	}
	want("departed", "departed", true)
	e.Must(client.AdmitNodes(t.Context(), []string{"member"}))
	want("departed", "departed", false)
	want("departed", "member", false)
	want("member", "member", true)
	e.Must(client.AdmitNodes(t.Context(), nil))
	want("member", "member", false)

	e.Must(client.DeleteNode(t.Context(), "member"))
	if _, err := e.API.Kube.CoreV1().Pods(e.Namespace).Get(t.Context(), "left", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a pod is still bound to the deleted Node: %v", err)
	}
}
