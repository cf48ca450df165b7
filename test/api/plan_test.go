package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// says runs a command, and checks its output as want does a body.
func (s *site) says(code int, stdin string, args []string, texts ...string) {
	s.T.Helper()
	var output strings.Builder
	got := cli.Run(s.T.Context(), append(args, "-n", s.Namespace), strings.NewReader(stdin), &output, &output)
	answer{t: s.T, status: got, body: output.String()}.want(code, texts...)
}

func (s *site) letReadSecrets(account, token string) {
	rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}}
	name := metav1.ObjectMeta{Name: "secrets"}
	_, err := s.API.Kube.RbacV1().Roles(s.Namespace).Create(s.T.Context(), &rbacv1.Role{ObjectMeta: name, Rules: rules}, metav1.CreateOptions{})
	s.Must(err)
	_, err = s.API.Kube.RbacV1().RoleBindings(s.Namespace).Create(s.T.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "secrets"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: account}},
	}, metav1.CreateOptions{})
	s.Must(err)
	awaitRight(s.Env, clientWith(s.Env, token), service.Right{Verb: "get", Resource: "secrets"}, s.Namespace)
}

func TestAPipelineThatMayOnlyReadGetsThePlan(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.PutSecret("login", v1.SecretTypeRegistry, map[string]string{"username": "u", "password": "the-right-guess"})
	spec := strings.Replace(small, "{", "{approval: Manual, registries: [{host: registry.test, credentialSecret: login}], ", 1)
	s.Apply("Cluster", "a", spec)
	s.Await("a", v1.ClusterReady, "")
	plan := func(more ...string) []string {
		return append(
			[]string{"plan", "-f", "-", "--detailed-exitcode", "--api-url", s.url, "--api-ca-file", s.file(s.ca), "--api-token-file", s.file(s.viewer + "\n")},
			more...,
		)
	}
	s.says(0, resource("Cluster", "a", spec), plan(), "Nothing would change")
	s.says(2, resource("Cluster", "a", strings.Replace(spec, "{", "{components: {kubelet: {args: {max-pods: 200}}}, ", 1)),
		plan(), `max-pods: "200"`, "Restart kubelet on machine/a-w-")
	s.says(2, resource("Cluster", "b", small)+"---\n"+resource("Host", "h", "{address: 192.0.2.1, credentialSecret: key}"),
		plan(), "cluster/b (new)", "host/h (new)")
	s.says(1, resource("Cluster", "a", "{engine: {driver: simulated}}"), plan(), "standard input:4: spec.engine.driver:")
	s.says(1, resource("Cluster", "a, namespace: default", small), plan(), "you may not get clusters/plan in namespace default")

	// A field that the files leave out is removed only if their own field manager owns it.
	less := resource("Cluster", "a", strings.Replace(spec, "approval: Manual, ", "", 1))
	s.says(0, less, plan(), "Nothing would change")
	s.says(2, less, plan("--field-manager", "test"), `- spec.approval: "Manual"`, "!Warning")

	secret := func(guess string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: login}, type: slipway.dev/registry, stringData: {username: u, password: " + guess + "}}"
	}
	for _, guess := range []string{"the-right-guess", "a-wrong-guess"} {
		s.says(0, secret(guess), plan(), "secret/login is left out", "!Restart")
	}
	s.says(2, strings.ReplaceAll(secret("another")+"\n---\n"+resource("Cluster", "b", spec), "login", "new"), plan(), "secret/new (new)", "cluster/b (new)")
	s.letReadSecrets("viewer", s.viewer)
	s.says(0, secret("the-right-guess"), plan(), "Nothing would change", "!left out")
	s.says(2, secret("a-wrong-guess"), plan(), "data.password: (hidden)", "cluster/a", "!a-wrong-guess")

	if s.call(s.viewer, "GET", s.in+"/clusters", "").want(http.StatusOK, `!"name":"b"`); s.Cluster("a").Generation != 1 || s.audited() != "" {
		t.Error("a plan has changed something")
	}
}

func TestAChangeToAnotherManagersFieldIsWarnedOf(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	spec := strings.Replace(small, "replicas: 1", "replicas: 1, drain: {timeout: 5m}", 1)
	flux := func() {
		_, err := s.API.Clusters(s.Namespace).Patch(t.Context(), "a", types.ApplyPatchType, []byte(resource("Cluster", "a", spec)), metav1.PatchOptions{
			FieldManager: "kustomize-controller",
			Force:        new(true),
		})
		s.Must(err)
		s.Await("a", v1.ClusterReady, "")
	}
	command := func(text string) []string { return append(strings.Fields(text), "--kubeconfig", s.Kubeconfig) }
	const warning = "cluster/a: kustomize-controller manages spec.pools[w].replicas, and may undo"
	flux()
	s.says(0, resource("Cluster", "a", spec), command("apply -f -"), "!Warning")
	s.says(0, "", command("rollout pause a w"), "!Warning")
	s.says(0, "", command("rollout resume a w"), "!Warning")
	s.says(0, resource("Cluster", "a", strings.Replace(spec, "replicas: 1", "replicas: 2", 1)), command("plan -f -"), warning)
	s.says(0, "", command("scale a w --replicas 2"), warning)
	s.says(0, "", command("scale a w --replicas 1 --yes"), "!Warning")

	spec = strings.Replace(spec, "replicas: 1", "replicas: 0", 1)
	flux()
	scale := func(query string) answer {
		return s.call(s.editor, "POST", s.in+"/clusters/a/scale"+query, `{"pool": "w", "replicas": 1}`).want(http.StatusOK)
	}
	if got := fmt.Sprint(parse[service.Plan](scale("?dryRun=true")).Takeovers); !strings.Contains(got, warning) {
		t.Errorf("the plan warns of %s", got)
	}
	if got := scale("").header.Get("Warning"); !strings.Contains(got, warning) {
		t.Errorf("the Warning header is %q", got)
	}
}
