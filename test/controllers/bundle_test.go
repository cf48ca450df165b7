package controllers

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestASupportBundleOmitsTheSpecsInlineValues(t *testing.T) {
	t.Parallel()
	const inline = `
files: [{path: /etc/kubernetes/cloud.conf, content: "login: INLINE-01\n"}]
components:
  kubelet: {env: [{name: DB, value: INLINE-02}], configPatch: "memorySwap: {swapBehavior: INLINE-03}"}
  apiServer: {args: {audit-log-version: INLINE-04}}
`
	const pool = "machine: {driver: simulated, config: {instanceType: INLINE-05}}, files: [{path: /etc/kubernetes/pool.conf, content: INLINE-06}]"
	e := setUp(t, spec(1, pool)+inline)
	e.Stop()
	// The nodes still have a file that was removed from the spec.
	e.Patch("Cluster", "a", "spec: {files: null}")
	e.Patch("Cluster", "a", "status: {message: cannot log in as INLINE-01}", "status")
	_, err := e.API.Kube.CoreV1().Events(e.Namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "quoted"}, Reason: "Quoted", Message: "DB=INLINE-02",
		InvolvedObject: corev1.ObjectReference{APIVersion: v1.GroupVersion.String(), Kind: "Cluster", Namespace: e.Namespace, Name: "a"},
	}, metav1.CreateOptions{})
	e.Must(err)

	file := filepath.Join(t.TempDir(), "bundle.tgz")
	e.says(0, "support-bundle a "+file)
	e.says(1, "support-bundle a "+file, "file exists")
	content, err := exec.CommandContext(t.Context(), "tar", "-xzOf", file).Output()
	e.Must(err)
	if leaks := regexp.MustCompile(`.*INLINE.*`).FindAllString(string(content), -1); leaks != nil {
		t.Errorf("the bundle has:\n%s", strings.Join(leaks, "\n"))
	}
	for _, want := range []string{"/etc/kubernetes/pool.conf", "audit-log-version", "cannot log in as", "Quoted: DB="} {
		if !strings.Contains(string(content), want) {
			t.Errorf("the bundle lacks %q", want)
		}
	}
}
