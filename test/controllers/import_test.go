package controllers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

// The management plane also serves as the imported cluster.
func TestImportStoresOnlyAServiceAccount(t *testing.T) {
	t.Parallel()
	e, dir, ctx := &env{Env: testenv.New(t, nil)}, t.TempDir(), t.Context()
	admin := rest.CopyConfig(e.API.Config)
	e.Must(rest.LoadTLSFiles(admin))
	answer, err := yaml.YAMLToJSON(fmt.Appendf(nil,
		`{apiVersion: client.authentication.k8s.io/v1, kind: ExecCredential, status: {clientCertificateData: %q, clientKeyData: %q}}`, admin.CertData, admin.KeyData))
	e.Must(err)
	write := func(name, text string) string {
		e.Must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
		return filepath.Join(dir, name)
	}
	kubeconfig := func(cluster, user string) string {
		return fmt.Sprintf("kind: Config\nclusters: [{name: c, cluster: {server: %q, %s}}]\nusers: [{name: u, user: {%s}}]\n"+
			"contexts: [{name: old, context: {cluster: c, user: u}}]\n", admin.Host, cluster, user)
	}
	ran, trust := filepath.Join(dir, "ran"), write("ca.crt", string(admin.CAData))
	login := write("login", fmt.Sprintf("#!/bin/sh\ntouch %s\ncat %s\n", ran, write("answer", string(answer))))
	exec := "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: %s}"

	for user, want := range map[string]string{
		fmt.Sprintf(exec, login): "which the server does not run", "auth-provider: {name: oidc}": "which the server does not run",
		"tokenFile: " + trust: "names files", "client-certificate: " + trust + ", client-key: " + trust: "names files",
	} {
		name := fmt.Sprint("direct", len(e.SecretNames()))
		e.PutSecret(name, v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: kubeconfig("", user)})
		e.Apply("Cluster", name, "{engine: {driver: imported, credentialSecret: "+name+"}}")
		e.Await(name, v1.ClusterFailed, want)
	}
	if _, err := os.Stat(ran); err == nil {
		t.Fatal("the server ran a kubeconfig's program")
	}

	file := write("config", "\ufeff"+strings.ReplaceAll(kubeconfig("certificate-authority: ca.crt", fmt.Sprintf(exec, "./login")), "\n", "\r\n"))
	e.Apply("Cluster", "taken", "{engine: {driver: simulated}}")
	refused := func(code int, want string, args ...string) {
		t.Helper()
		if output, got := e.try("", append([]string{"import", "--from-kubeconfig", file}, args...)...); got != code || !strings.Contains(output, want) {
			t.Errorf("import %v: exit status %d, want %d with %q:\n%s", args, got, code, want, output)
		}
	}
	refused(1, "is run by the simulated engine", "taken")
	refused(2, "metadata.name", "Not_A_Name")
	refused(2, "choose one of old", "legacy", "--from-context", "new")
	refused(1, `"no-such" not found`, "legacy", "--cluster-role", "no-such")
	refused(2, "not valid YAML of kind Config", "legacy", "--from-kubeconfig", trust)
	refused(2, "no contexts", "legacy", "--from-kubeconfig", write("empty", ""))
	accounts, account := e.API.Kube.CoreV1().ServiceAccounts("kube-system"), "slipway."+e.Namespace+".legacy"
	if made, err := accounts.List(ctx, metav1.ListOptions{LabelSelector: "slipway.dev/import"}); err != nil || len(made.Items) > 0 {
		t.Fatalf("a refused import made %v, %v", made, err)
	}

	stored := func() (kubernetes.Interface, string) {
		secret, err := e.API.Kube.CoreV1().Secrets(e.Namespace).Get(ctx, "legacy-import", metav1.GetOptions{})
		e.Must(err)
		file, err := clientcmd.Load(secret.Data[v1.KubeconfigKey])
		e.Must(err)
		if user := file.AuthInfos["legacy-slipway"]; len(file.AuthInfos) != 1 || user.ClientKeyData != nil || user.Exec != nil {
			t.Error("the person's credentials are stored")
		}
		config, err := workload.Config(secret.Data[v1.KubeconfigKey])
		e.Must(err)
		return kubernetes.NewForConfigOrDie(config), config.BearerToken
	}
	if output := e.slipway("import", "legacy", "--from-kubeconfig", file, "--wait"); !strings.Contains(output, "only tokens that expire") {
		t.Errorf("the plane has no token controller: %s", output)
	}
	kube, _ := stored()
	who, err := kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if e.Must(err); who.Status.UserInfo.Username != "system:serviceaccount:kube-system:"+account || e.Cluster("legacy").Status.Version == "" {
		t.Errorf("the server is %s, and sees %+v", who.Status.UserInfo.Username, e.Cluster("legacy").Status)
	}
	if _, err := kube.CoreV1().Secrets(e.Namespace).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("the account may read Secrets: %v", err)
	}

	// This is what a token controller does.
	issued, err := accounts.CreateToken(ctx, account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	e.Must(err)
	secret, err := e.API.Kube.CoreV1().Secrets("kube-system").Get(ctx, account, metav1.GetOptions{})
	e.Must(err)
	secret.StringData = map[string]string{"token": issued.Status.Token}
	_, err = e.API.Kube.CoreV1().Secrets("kube-system").Update(ctx, secret, metav1.UpdateOptions{})
	e.Must(err)
	e.slipway("import", "legacy", "--from-kubeconfig", file, "--cluster-role", "cluster-admin")
	kube, token := stored()
	if token != issued.Status.Token {
		t.Error("the token in the account's Secret is not the one that is stored")
	}
	await.Nil(t, func() error {
		_, err := kube.CoreV1().Secrets(e.Namespace).List(ctx, metav1.ListOptions{})
		return err
	})
}
