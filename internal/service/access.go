package service

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Access decides what a caller may do, and when the server acts on the caller's behalf.
type Access struct {
	caller *client.Client
	// server is nil for the command line.
	server *client.Client
}

// Right is a permission: a verb on a resource, as in an RBAC rule.
type Right struct{ Verb, Group, Resource, Subresource string }

// The permissions for which the server acts on a caller's behalf. Credentials need `create`, since read-only roles grant `get` on everything.
var (
	RightPlan       = Right{"get", v1.GroupVersion.Group, "clusters", "plan"}
	RightWhy        = Right{"get", v1.GroupVersion.Group, "clusters", "why"}
	RightLogs       = Right{"get", v1.GroupVersion.Group, "clusters", "logs"}
	RightKubeconfig = Right{"create", v1.GroupVersion.Group, "clusters", "kubeconfig"}
	// RightAdminKubeconfig is for the credential that the server itself uses. The command line asks for it too.
	RightAdminKubeconfig = Right{"create", v1.GroupVersion.Group, "clusters", "admin-kubeconfig"}
)

// On returns the right to do something with one of Slipway's resources.
func On(verb, resource string) Right { return Right{verb, v1.GroupVersion.Group, resource, ""} }

func (r Right) String() string {
	if r.Subresource != "" {
		return r.Verb + " " + r.Resource + "/" + r.Subresource
	}
	return r.Verb + " " + r.Resource
}

// May asks the management cluster whether the caller has a right.
func (a Access) May(ctx context.Context, right Right, namespace, name string) (bool, error) {
	review, err := a.caller.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: right.Verb, Group: right.Group, Resource: right.Resource, Subresource: right.Subresource, Namespace: namespace, Name: name,
		}},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// Require refuses a caller who lacks a right.
func (a Access) Require(ctx context.Context, right Right, namespace, name string) error {
	allowed, err := a.May(ctx, right, namespace, name)
	switch {
	case allowed || err != nil:
		return err
	case namespace == "":
		return Refuse(ErrForbidden, "you may not %s; an admin grants that with a ClusterRoleBinding", right)
	}
	return Refuse(ErrForbidden, "you may not %s in namespace %s; an admin grants that with a RoleBinding", right, namespace)
}

// clientFor returns the server's client if the caller has the permission. Without a server, it returns the caller's own.
func (a Access) clientFor(ctx context.Context, right Right, namespace, name string) (*client.Client, error) {
	if a.server == nil {
		return a.caller, nil
	}
	if err := a.Require(ctx, right, namespace, name); err != nil {
		return nil, err
	}
	return a.server, nil
}
