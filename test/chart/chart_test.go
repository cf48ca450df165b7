// Package chart tests the Helm chart, and the protections that it enables, against a real API server with no nodes.
package chart

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	chart      = "../../charts/slipway"
	everything = `
ingress: {enabled: true, host: slipway.example, className: nginx, tlsSecret: public}
networkPolicy: {enabled: true, apiFrom: [{namespaceSelector: {}}], egress: [{ports: [{port: 443}]}]}
join: {address: "slipway.example:9443"}
api: {tlsSecret: serving}
oidc: {issuer: "https://login.example", clientID: "a $(HOME) \"b\"", clientSecretName: login, caConfigMap: login, scopes: [groups]}
releases: {source: "oci://registry.example/k8s", registrySecret: registry, volume: {persistentVolumeClaim: {claimName: releases}}}
rbac: {aggregate: true}`
)

func helm(e *testenv.Env, args ...string) (string, error) {
	cmd := exec.CommandContext(e.T.Context(), "helm", append(args, "--kubeconfig", e.Kubeconfig, "--namespace", e.Namespace)...)
	cmd.Env = append(os.Environ(), "HOME="+e.T.TempDir())
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("helm %v: %w: %s", args, err, output)
	}
	return string(output), err
}

func TestTheChart(t *testing.T) {
	prereq.Program(t, "helm")
	e, ctx := testenv.Namespace(t), t.Context()
	values := filepath.Join(t.TempDir(), "values.yaml")
	e.Must(os.WriteFile(values, []byte(everything), 0o600))
	// The management plane already has the CRDs that `slipway serve` installs.
	_, err := helm(e, "install", "slipway", chart, "--values", values, "--take-ownership", "--force-conflicts")
	e.Must(err)
	deployment, err := e.API.Kube.AppsV1().Deployments(e.Namespace).Get(ctx, "slipway", metav1.GetOptions{})
	e.Must(err)
	server := deployment.Spec.Template.Spec.Containers[0]

	t.Run("has a pod that the restricted standard admits", func(t *testing.T) {
		_, err := e.API.Kube.CoreV1().Namespaces().Patch(ctx, e.Namespace, types.MergePatchType,
			[]byte(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`), metav1.PatchOptions{})
		e.Must(err)
		try := func(spec corev1.PodSpec) error {
			_, err := e.API.Kube.CoreV1().Pods(e.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: spec},
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		}
		lax := *deployment.Spec.Template.Spec.DeepCopy()
		lax.SecurityContext = nil
		await.Nil(t, func() error {
			if err := try(lax); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
				return errors.Join(errors.New("the standard is not enforced"), err)
			}
			return try(deployment.Spec.Template.Spec)
		})
		if !*server.SecurityContext.ReadOnlyRootFilesystem {
			t.Error("its root is writable")
		}
	})

	t.Run("gives the server flags that it has, and no driver of its own host", func(t *testing.T) {
		args := slices.DeleteFunc(slices.Clone(server.Args), func(arg string) bool { return strings.Contains(arg, "$(POD_IP)") })
		var output bytes.Buffer
		if cli.Run(ctx, append(args, "--help"), nil, &output, &output) != 0 || !slices.Contains(args, `--oidc-client-id=a $$(HOME) "b"`) {
			t.Errorf("%q: %s", args, &output)
		}
		if !slices.Contains(args, "--api-listen=:9443") || !slices.Contains(args, "--api-host=slipway."+e.Namespace+".svc") {
			t.Errorf("the API is not served on its Service: %q", args)
		}
		for _, variable := range server.Env {
			if variable.Name == builtin.DisabledVariable {
				t.Setenv(variable.Name, variable.Value)
			}
		}
		e.Must(builtin.CheckDisabled())
		if _, err := builtin.Catalog().MachineDriver("docker"); err == nil || !strings.Contains(err.Error(), "switched off") {
			t.Errorf("docker: %v", err)
		}
		file := strings.NewReader("{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: a}, spec: {controlPlane: {machine: {driver: sandbox}}}}")
		cli.Run(ctx, []string{"apply", "-f", "-", "--kubeconfig", e.Kubeconfig, "-n", e.Namespace}, file, &output, &output)
		if !strings.Contains(output.String(), `"sandbox" is switched off`) {
			t.Error(&output)
		}
		for _, info := range slices.Concat(builtin.Catalog().Engines(), builtin.Catalog().MachineDrivers()) {
			if info.Local || info.Name == "local" {
				t.Errorf("%s is on", info.Name)
			}
		}
	})

	t.Run("gives each role its rights and no more", func(t *testing.T) {
		users := map[string]string{"server": "system:serviceaccount:" + e.Namespace + ":slipway"}
		for _, role := range []string{"viewer", "editor", "admin"} {
			users[role] = role
			_, err := e.API.Kube.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
				ObjectMeta: metav1.ObjectMeta{Name: "test-" + role}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "slipway-" + role},
				Subjects: []rbacv1.Subject{{Kind: "User", Name: role}},
			}, metav1.CreateOptions{})
			e.Must(err)
		}
		for _, c := range []struct{ verb, group, resource, allowed string }{
			{"list", "slipway.dev", "clusters", "admin editor server viewer"},
			{"get", "slipway.dev", "clusters/why", "admin editor viewer"},
			{"create", "slipway.dev", "clusters/kubeconfig", "admin editor"},
			{"get", "slipway.dev", "clusters/logs", "admin editor"},
			{"delete", "slipway.dev", "clusters", "admin editor"},
			{"update", "slipway.dev", "clusters/status", "server"},
			{"update", "slipway.dev", "drivers", "admin server"},
			{"update", "slipway.dev", "settings", "admin server"},
			{"get", "", "secrets", "server"},
			{"create", "", "pods", ""},
			{"create", "rbac.authorization.k8s.io", "rolebindings", ""},
			{"update", "apiextensions.k8s.io", "customresourcedefinitions", ""},
			{"update", "coordination.k8s.io", "leases", ""},
		} {
			resource, subresource, _ := strings.Cut(c.resource, "/")
			await.Nil(t, func() error {
				var allowed []string
				for role, user := range users {
					review, err := e.API.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx,
						&authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
							User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: "team",
								Verb: c.verb, Group: c.group, Resource: resource, Subresource: subresource},
						}}, metav1.CreateOptions{})
					if e.Must(err); review.Status.Allowed {
						allowed = append(allowed, role)
					}
				}
				if slices.Sort(allowed); strings.Join(allowed, " ") != c.allowed {
					return fmt.Errorf("%v: it is allowed to %v", c, allowed)
				}
				return nil
			})
		}
	})

	t.Run("gives the server all the rights that it uses", func(t *testing.T) { serveAsThePod(t, e, server) })

	t.Run("names a value that is wrong", func(t *testing.T) {
		for setting, want := range map[string]string{
			"replicaCount=2": "replicaCount", "drivers.sandbox=maybe": "/drivers/sandbox", "dialPolicy.deny={lopback}": "/dialPolicy/deny",
			"ingress.enabled=true": "ingress.host is needed", "oidc.issuer=https://login.example": "api.url or an Ingress",
			"releases.source=https://a:b@mirror.example": "/releases/source",
		} {
			if _, err := helm(e, "template", chart, "--set", setting); err == nil || !strings.Contains(strings.Replace(err.Error(), setting, "", 1), want) {
				t.Errorf("%s: want %q: %v", setting, want, err)
			}
		}
	})

	t.Run("leaves newer definitions alone, and Clusters protected when it goes", func(t *testing.T) {
		definitions := e.API.Dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
		_, err := definitions.Patch(ctx, "clusters.slipway.dev", types.MergePatchType,
			[]byte(`{"metadata": {"annotations": {"slipway.dev/definition-revision": "100"}}}`), metav1.PatchOptions{})
		e.Must(err)
		if _, err := helm(e, "upgrade", "slipway", chart); err == nil || !strings.Contains(err.Error(), "of a newer Slipway") {
			t.Errorf("a downgrade: %v", err)
		}
		e.Apply("Cluster", "kept", "{deletionProtection: true}")
		_, err = helm(e, "uninstall", "slipway")
		e.Must(err)
		if err := e.API.Clusters(e.Namespace).Delete(ctx, "kept", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("its deletion: %v", err)
		}
	})
}
