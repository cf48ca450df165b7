package chart

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func tokenOf(e *testenv.Env, account string) string {
	request, err := e.API.Kube.CoreV1().ServiceAccounts(e.Namespace).CreateToken(e.T.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	e.Must(err)
	return request.Status.Token
}

// serveAsThePod tests a simulated cluster's lifecycle, with a server that uses the pod's service account and an editor who uses the API.
func serveAsThePod(t *testing.T, parent *testenv.Env, pod corev1.Container) {
	e, dir := testenv.Namespace(t), t.TempDir()
	config, err := clientcmd.LoadFromFile(e.Kubeconfig)
	e.Must(err)
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: tokenOf(parent, "slipway")}
	}
	e.Must(clientcmd.WriteToFile(*config, filepath.Join(dir, "kubeconfig")))
	for _, variable := range pod.Env {
		if strings.HasPrefix(variable.Name, "SLIPWAY_DIAL_") {
			t.Setenv(variable.Name, variable.Value)
		}
	}
	t.Setenv("SLIPWAY_HOME", filepath.Join(dir, "home"))
	t.Setenv("SLIPWAY_CACHE", filepath.Join(dir, "cache"))
	var port int
	e.Must(loopback.Ports(&port))
	address := fmt.Sprint("127.0.0.1:", port)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan string, 1)
	go func() {
		var output bytes.Buffer
		cli.Run(ctx, []string{"serve", "--install=false", "--enable-driver=simulated", "--kubeconfig", filepath.Join(dir, "kubeconfig"),
			"--listen=127.0.0.1:0", "--api-listen", address}, nil, &output, &output)
		ended <- output.String()
	}()
	defer func() {
		if stop(); <-ended != "" || t.Failed() {
			t.Error(testenv.Logs())
		}
	}()

	_, err = e.API.Kube.CoreV1().ServiceAccounts(e.Namespace).Create(ctx,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "editor"}}, metav1.CreateOptions{})
	e.Must(err)
	_, err = e.API.Kube.RbacV1().RoleBindings(e.Namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "editor"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "slipway-editor"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "editor"}},
	}, metav1.CreateOptions{})
	e.Must(err)
	token, web := tokenOf(e, "editor"), &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	call := func(method, path, body string) {
		t.Helper()
		await.Nil(t, func() error {
			request, err := http.NewRequestWithContext(ctx, method, "https://"+address+"/v1/namespaces/"+e.Namespace+"/clusters"+path, strings.NewReader(body))
			e.Must(err)
			request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
			response, err := web.Do(request)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if text, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
				return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
			}
			return nil
		})
	}
	call(http.MethodPost, "", `{"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": "a"},
		"spec": {"controlPlane": {"machine": {"driver": "simulated"}}, "pools": [{"name": "w", "replicas": 1, "machine": {"driver": "simulated"}}]}}`)
	e.Await("a", v1.ClusterReady, "")
	call(http.MethodGet, "/a/why", "")
	call(http.MethodGet, "/a/timeline", "")
	call(http.MethodPost, "/a/kubeconfig", "{}")
	call(http.MethodDelete, "/a", "")
	e.AwaitGone("Cluster", "a")
	if left := e.SecretNames(); len(left) > 0 {
		t.Errorf("the Secrets %v are left", left)
	}

	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: token}
	}
	e.Must(clientcmd.WriteToFile(*config, filepath.Join(dir, "editor")))
	handOver(t, e, filepath.Join(dir, "editor"))
}

// handOver has an editor apply objects that they can create, but neither read nor change.
func handOver(t *testing.T, e *testenv.Env, kubeconfig string) {
	apply := func(value string) (string, int) {
		file := fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: s}, type: slipway.dev/config, stringData: {key: %s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {slipway.dev/config: "true"}}, data: {key: %[1]s}}`, value)
		var output bytes.Buffer
		code := cli.Run(t.Context(), []string{"apply", "-f", "-", "--kubeconfig", kubeconfig, "-n", e.Namespace}, strings.NewReader(file), &output, &output)
		return output.String(), code
	}
	if output, code := apply("first"); code != 0 {
		t.Fatal(output)
	}
	if output, code := apply("second"); code == 0 || strings.Count(output, "it exists already") != 2 {
		t.Error(code, output)
	}
	secret, err := e.API.Kube.CoreV1().Secrets(e.Namespace).Get(t.Context(), "s", metav1.GetOptions{})
	if e.Must(err); string(secret.Data["key"]) != "first" {
		t.Errorf("the Secret has %q", secret.Data)
	}
}
