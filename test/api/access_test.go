package api

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestEveryRouteAnswersEachCallerWithinTheirRights(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	neighbour := member(s.Env, testenv.Namespace(t).Namespace, "editor")
	s.Apply("Cluster", "a", small)
	s.Apply("Cluster", "leaky", "{engine: {driver: simulated, credentialSecret: cloud, config: {fail: refused}}}")
	s.Await("a", v1.ClusterReady, "")
	for _, name := range []string{"kept", "spare"} {
		s.Apply("EtcdSnapshot", name, "{clusterName: a}")
		s.awaitSnapshot(name)
	}
	s.Apply("Operation", "o", "{clusterName: none, type: Rotate}")
	host := resource("Host", "h", "{address: 192.0.2.1, credentialSecret: key}")
	a, machine := s.in+"/clusters/a", s.Names("a-w")[0]

	// Each row has the status for nobody, another namespace's editor, a viewer and an editor, who call in that order.
	public, all := [4]int{200, 200, 200, 200}, [4]int{401, 200, 200, 200}
	reading, writing := [4]int{401, 403, 200, 200}, func(status int) [4]int { return [4]int{401, 403, 403, status} }
	type row struct {
		method, path, body string
		statuses           [4]int
		// want is in the editor's answer, and in no answer to the neighbour.
		want string
	}
	rows := []row{
		{"GET", "/v1/openapi.json", "", public, ""},
		{"GET", "/v1/session", "", public, s.Namespace + ":editor"},
		{"POST", "/v1/session", `{"token": "TOKEN"}`, all, s.Namespace + ":editor"},
		{"DELETE", "/v1/session", "", public, ""},
		{"GET", "/v1/namespaces", "", all, s.Namespace},
		{"GET", s.in + "/rights", "", all, "create clusters/kubeconfig"},
		{"GET", "/v1/watch", "", all, s.Namespace},
		{"GET", "/v1/watch?resources=clusters,machines,etcdsnapshots&cluster=a&namespace=" + s.Namespace, "", reading, machine},
		{"POST", s.in + "/validate", host, reading, "192.0.2.1"},
		{"POST", s.in + "/plan", resource("Cluster", "a", strings.Replace(small, "replicas: 1", "replicas: 3", 1)), reading, "needs 3"},
		{
			"POST", s.in + "/credentials", `{"name": "new", "type": "slipway.dev/credential", "data": {"token": "t0p-secret"}}`, writing(201),
			`"slipway.dev/credential"`,
		},
		{"POST", s.in + "/hosts", host, writing(201), "192.0.2.1"},
		{"PUT", s.in + "/hosts/h", strings.Replace(host, ".1", ".2", 1), writing(200), "192.0.2.2"},
		{"GET", "/v1/drivers", "", all, ""},
		{"GET", "/v1/drivers/simulated", "", all, ""},
		{"GET", "/v1/settings", "", all, ""},
		{"GET", "/v1/settings/kubernetes-version", "", all, ""},
		{"PUT", "/v1/settings/delete-stray-instances", resource("Setting", "delete-stray-instances", `{value: "true"}`), writing(403), ""},
	}
	for plural, name := range map[string]string{
		"clusters": "a", "controlplanes": "a-control-plane", "machinedeployments": "a-w", "machines": machine, "hosts": "h", "operations": "o",
	} {
		own := fmt.Sprintf(`"name":%q,"namespace":%q`, name, s.Namespace)
		rows = append(rows,
			row{"GET", "/v1/" + plural, "", all, own},
			row{"GET", s.in + "/" + plural, "", reading, own},
			row{"GET", s.in + "/" + plural + "/" + name, "", reading, own},
		)
	}
	rows = append(rows, []row{
		{"GET", a + "/why", "", reading, "cluster/a"},
		{"GET", s.in + "/clusters/leaky/why", "", reading, "cluster/leaky"},
		{"GET", a + "/timeline", "", reading, "Requested"},
		{"GET", a + "/snapshots", "", reading, "spare"},
		{"GET", a + "/machines/" + machine + "/logs?process=kubelet", "", writing(200), "it logs in with [redacted]"},
		{"POST", a + "/kubeconfig", "", writing(200), "client-key-data"},
		{"POST", a + "/kubeconfig", `{"ttl": "10m", "user": "jo"}`, writing(200), "jo@a"},
		{"POST", a + "/upgrade?dryRun=true", `{"version": "` + s.Cluster("a").Status.Version + `"}`, writing(200), "spec.version"},
		{"POST", a + "/upgrade", `{"version": "` + s.Cluster("a").Status.Version + `"}`, writing(200), `"kind":"Cluster"`},
		{"POST", a + "/scale?dryRun=true", `{"pool": "w", "replicas": 2}`, writing(200), "needs 2"},
		{"POST", a + "/scale", `{"pool": "w", "replicas": 2}`, writing(200), `"replicas":2`},
		{"POST", a + "/approve", `{"hash": "0123"}`, writing(409), "nothing that waits"},
		{"POST", a + "/retry", "", writing(200), v1.AnnotationRetry},
		{"POST", a + "/snapshots", `{"name": "third"}`, writing(202), "third"},
		{"DELETE", a + "/snapshots/spare", "", writing(202), v1.AnnotationDeleteSnapshot},
		{"POST", a + "/snapshots/kept/restore", "", writing(202), `"type":"Restore"`},
		{"POST", s.in + "/clusters?dryRun=true", resource("Cluster", "b", small), writing(200), "builds Kubernetes"},
		{"POST", s.in + "/clusters", resource("Cluster", "b", "{engine: {driver: simulated}}"), writing(201), `"uid"`},
		{"PUT", s.in + "/clusters/b", resource("Cluster", "b", "{engine: {driver: simulated}, approval: Manual}"), writing(200), "Manual"},
		{"DELETE", s.in + "/clusters/b", "", writing(202), `"uid"`},
		{"DELETE", s.in + "/machines/" + machine, "", writing(202), `"uid"`},
		{"DELETE", s.in + "/hosts/h", "", writing(202), `"uid"`},
		{"DELETE", s.in + "/operations/o", "", writing(202), `"uid"`},
	}...)

	called := map[string]bool{}
	for _, r := range rows {
		for i, token := range []string{"", neighbour, s.viewer, s.editor} {
			who := []string{"nobody", "the neighbour", "the viewer", "the editor"}[i]
			got := s.call(token, r.method, r.path, strings.Replace(r.body, "TOKEN", token, 1), "If-Match", "*")
			called[got.operation] = true
			if holds := strings.Contains(got.body, r.want); got.status != r.statuses[i] || r.want != "" && (i == 3 && !holds || i < 2 && holds) {
				t.Errorf("%s %s as %s: want %d, and %q for the tenant alone; got %d: %.400s", r.method, r.path, who, r.statuses[i], r.want, got.status, got.body)
			}
			for _, secret := range []string{
				password, base64.StdEncoding.EncodeToString([]byte(password)), "t0p-secret", "PRIVATE KEY", "client-key-data", cmp.Or(token, password),
			} {
				if strings.Contains(got.body, secret) && (i < 3 || got.operation != "createKubeconfig") {
					t.Errorf("%s %s gives %s a credential: %.400s", r.method, r.path, who, got.body)
				}
			}
		}
	}
	for path, item := range chart.document.Paths.Map() {
		for method, operation := range item.Operations() {
			if !called[operation.OperationID] {
				t.Errorf("no row calls %s %s", method, path)
			}
		}
	}

	audit := s.audited()
	for _, want := range []string{
		`:editor","groups"`, `"action":"createKubeconfig","namespace":"` + s.Namespace + `","name":"a","detail":"ttl=10m0s user=\"jo\" groups=[]","status":200`,
		`"name":"a","detail":"ttl=\"\" user=\"\" groups=[]","status":403`, `"name":"b","detail":"spec.approval","status":200`, `"detail":"w=2","status":200`,
	} {
		if !strings.Contains(audit, want) {
			t.Errorf("the audit log lacks %s:\n%s", want, audit)
		}
	}
	if strings.Contains(audit, "t0p-secret") || strings.Contains(audit, s.editor) ||
		strings.Count(audit, `"action":"createCluster"`) != 4 || strings.Contains(audit, "listClusters") {
		t.Errorf("the audit log has a credential, a dry run or a read:\n%.2000s", audit)
	}
}

func TestNoRoleGivesAKubeconfigByAccident(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	s.Apply("Cluster", "a", small)
	s.Apply("Cluster", "here", "{engine: {driver: local}}")
	s.Await("a", v1.ClusterReady, "")
	s.Await("here", v1.ClusterReady, "")
	s.PutSecret("here-kubeconfig", v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: "the server's"})
	s.call(s.editor, "POST", s.in+"/clusters/here/kubeconfig", "").want(http.StatusConflict, "the management cluster itself", "!the server's")

	// Roles for reading are often written with a wildcard.
	name := metav1.ObjectMeta{Name: "reader"}
	_, err := s.API.Kube.CoreV1().ServiceAccounts(s.Namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: name}, metav1.CreateOptions{})
	s.Must(err)
	rules := []rbacv1.PolicyRule{{APIGroups: []string{"slipway.dev"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}}}
	_, err = s.API.Kube.RbacV1().Roles(s.Namespace).Create(ctx, &rbacv1.Role{ObjectMeta: name, Rules: rules}, metav1.CreateOptions{})
	s.Must(err)
	_, err = s.API.Kube.RbacV1().RoleBindings(s.Namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "reader"}},
	}, metav1.CreateOptions{})
	s.Must(err)
	reader := tokenOf(s.Env, s.Namespace, "reader")
	awaitRight(s.Env, clientWith(s.Env, reader), service.RightWhy, s.Namespace)
	s.call(reader, "GET", s.in+"/clusters/a/why", "").want(http.StatusOK)
	s.call(reader, "POST", s.in+"/clusters/a/kubeconfig", "").want(http.StatusForbidden, "create clusters/kubeconfig")

	// A permission that is revoked stops working at once, whatever the API has cached about the caller.
	s.Must(s.API.Kube.RbacV1().RoleBindings(s.Namespace).Delete(ctx, "editor", metav1.DeleteOptions{}))
	await.Nil(t, func() error {
		editor := &service.Service{Caller: clientWith(s.Env, s.editor)}
		if allowed, err := editor.Access().May(ctx, service.RightKubeconfig, s.Namespace, ""); allowed || err != nil {
			return fmt.Errorf("the binding still holds: %w", err)
		}
		return nil
	})
	s.call(s.editor, "POST", s.in+"/clusters/a/kubeconfig", "").want(http.StatusForbidden)
}
