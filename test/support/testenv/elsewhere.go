package testenv

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Elsewhere creates the same namespace in a second management plane, and starts controllers there. They see the same simulated machines,
// but read them only once. Restart them after the other controllers have made changes.
func (e *Env) Elsewhere() *Env {
	e.T.Helper()
	other := &Env{T: e.T, Namespace: e.Namespace, Agent: "second", home: e.home, extend: e.extend}
	other.API, other.Kubeconfig = second.get(e.T)
	_, err := other.API.Kube.CoreV1().Namespaces().Create(e.T.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}, metav1.CreateOptions{})
	e.Must(err)
	e.T.Cleanup(other.Stop)
	other.Start()
	return other
}
