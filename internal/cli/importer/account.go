package importer

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	applyrbacv1 "k8s.io/client-go/applyconfigurations/rbac/v1"
)

const (
	// Namespace holds the service account.
	Namespace = metav1.NamespaceSystem
	// Label is on every object that an import creates. Its value is the Cluster's name.
	Label = "slipway.dev/import"

	tokenPatience = 5 * time.Second
	longestToken  = 10 * 365 * 24 * time.Hour
)

// Account is the service account for one Cluster.
type Account struct {
	// Namespace and Name are the Cluster's.
	Namespace, Name string
	// Role is an optional ClusterRole that it gets in addition to the permission to watch Nodes.
	Role string
}

// String names the account and its parts. No namespace has a dot, so two Clusters never share one.
func (a Account) String() string { return "slipway." + a.Namespace + "." + a.Name }

func (a Account) labels() map[string]string { return map[string]string{Label: a.Name} }

// Grant creates or updates the account and its permissions. It creates nothing unless it may create everything.
func (s *Source) Grant(ctx context.Context, a Account) error {
	if a.Role != "" {
		if _, err := s.kube.RbacV1().ClusterRoles().Get(ctx, a.Role, metav1.GetOptions{}); err != nil {
			return fmt.Errorf("--cluster-role: %w", err)
		}
	}
	for _, resource := range []authorizationv1.ResourceAttributes{
		{Resource: "serviceaccounts", Namespace: Namespace}, {Resource: "secrets", Namespace: Namespace},
		{Resource: "clusterroles", Group: rbacv1.GroupName}, {Resource: "clusterrolebindings", Group: rbacv1.GroupName},
	} {
		resource.Verb = "create"
		review, err := s.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &resource}}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("the kubeconfig's user may not create %s there; import with an administrator's", resource.Resource)
		}
	}
	name, core, rbac := a.String(), s.kube.CoreV1(), s.kube.RbacV1()
	role := applyrbacv1.ClusterRole(name).WithLabels(a.labels()).WithRules(
		applyrbacv1.PolicyRule().WithAPIGroups("").WithResources("nodes").WithVerbs("get", "list", "watch"),
		applyrbacv1.PolicyRule().WithNonResourceURLs("/readyz", "/version").WithVerbs("get"),
	)
	if _, err := rbac.ClusterRoles().Apply(ctx, role, applying); err != nil {
		return err
	}
	if _, err := core.ServiceAccounts(Namespace).Apply(ctx, applycorev1.ServiceAccount(name, Namespace).WithLabels(a.labels()), applying); err != nil {
		return err
	}
	return errors.Join(s.bind(ctx, a, name, name), s.bind(ctx, a, name+":role", a.Role))
}

var applying = metav1.ApplyOptions{FieldManager: "slipway-import", Force: true}

// bind replaces a binding that refers to another role, since a binding's roleRef is immutable.
func (s *Source) bind(ctx context.Context, a Account, name, role string) error {
	bindings := s.kube.RbacV1().ClusterRoleBindings()
	present, err := bindings.Get(ctx, name, metav1.GetOptions{})
	if err == nil && present.RoleRef.Name != role {
		err = bindings.Delete(ctx, name, metav1.DeleteOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if role == "" {
		return nil
	}
	_, err = bindings.Apply(ctx, applyrbacv1.ClusterRoleBinding(name).WithLabels(a.labels()).
		WithRoleRef(applyrbacv1.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(role)).
		WithSubjects(applyrbacv1.Subject().WithKind(rbacv1.ServiceAccountKind).WithNamespace(Namespace).WithName(a.String())), applying)
	return err
}

// Token returns the account's token, which is revoked when its Secret is deleted.
// A cluster with no token controller gives one that also expires.
func (s *Source) Token(ctx context.Context, a Account) (token string, expires time.Time, err error) {
	name, secrets := a.String(), s.kube.CoreV1().Secrets(Namespace)
	secret, err := secrets.Apply(ctx, applycorev1.Secret(name, Namespace).WithType(corev1.SecretTypeServiceAccountToken).
		WithLabels(a.labels()).WithAnnotations(map[string]string{corev1.ServiceAccountNameKey: name}), applying)
	if err != nil {
		return "", expires, err
	}
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, tokenPatience, true, func(context.Context) (bool, error) {
		filled, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			token = string(filled.Data[corev1.ServiceAccountTokenKey])
		}
		return token != "", err
	})
	if !wait.Interrupted(err) {
		return token, expires, err
	}
	issued, err := s.kube.CoreV1().ServiceAccounts(Namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(longestToken.Seconds())),
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: name, UID: secret.UID},
	}}, metav1.CreateOptions{})
	if err != nil {
		return "", expires, err
	}
	return issued.Status.Token, issued.Status.ExpirationTimestamp.Time, nil
}
