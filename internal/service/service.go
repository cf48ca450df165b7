// Package service is what people can do with clusters, for the command line, the REST API and the web UI alike.
// It asks nothing and prints nothing: a change is first a Proposal, which a front end shows and then commits.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// NoServer is what an object with no status waits for.
const NoServer = "waiting for the Slipway server to see it"

// The kinds of refusal, for errors.Is.
var (
	// ErrInvalid means that the request itself is wrong.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that what it names is not there.
	ErrNotFound = errors.New("not found")
	// ErrForbidden means that the caller may not.
	ErrForbidden = errors.New("forbidden")
	// ErrState means that the object's state does not allow the request.
	ErrState = errors.New("wrong state")
	// ErrConflict means that someone else has changed the object meanwhile.
	ErrConflict = errors.New("conflict")
	// ErrUnreachable means that a machine does not answer.
	ErrUnreachable = errors.New("unreachable")
)

type refusal struct{ kind, cause error }

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{r.kind, r.cause} }

// Refuse returns an error of one of those kinds.
func Refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Errorf(format, args...)}
}

// Invalid refuses a request for one of its fields.
func Invalid(field, cause string) error {
	return refusal{ErrInvalid, FieldError{field, cause}}
}

// FieldError is what is wrong with one field of a request.
type FieldError struct{ Field, Cause string }

func (e FieldError) Error() string { return e.Field + ": " + e.Cause }

// Service acts for one caller.
type Service struct {
	// Caller reads and writes with the caller's own permissions.
	Caller *client.Client
	// Server, if set, has the server's own permissions. It is used for what a Right covers, on behalf of callers who have that Right.
	Server *client.Client
	// Manager is the field manager to write as.
	Manager string
	// Namespace is the one to look in if the namespaces cannot be listed.
	Namespace string
	// Seen, if set, remembers the caller's namespaces for as long as it is kept.
	Seen *Seen
	// Agents reaches machines.
	Agents func(context.Context) why.Agents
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
func (s *Service) May(ctx context.Context, right Right, namespace, name string) (bool, error) {
	review, err := s.Caller.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: right.Verb, Group: right.Group, Resource: right.Resource, Subresource: right.Subresource, Namespace: namespace, Name: name,
		}},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// Require refuses a caller who lacks a right.
func (s *Service) Require(ctx context.Context, right Right, namespace, name string) error {
	allowed, err := s.May(ctx, right, namespace, name)
	switch {
	case allowed || err != nil:
		return err
	case namespace == "":
		return Refuse(ErrForbidden, "you may not %s; an admin grants that with a ClusterRoleBinding", right)
	}
	return Refuse(ErrForbidden, "you may not %s in namespace %s; an admin grants that with a RoleBinding", right, namespace)
}

// clientFor returns the server's client if the caller has the permission. Without a server, it returns the caller's own.
func (s *Service) clientFor(ctx context.Context, right Right, namespace, name string) (*client.Client, error) {
	if s.Server == nil {
		return s.Caller, nil
	}
	if err := s.Require(ctx, right, namespace, name); err != nil {
		return nil, err
	}
	return s.Server, nil
}

// Resource returns the client of a kind that manifest.Kinds has.
func Resource(c *client.Client, kind, namespace string) dynamic.ResourceInterface {
	// The CRDs are embedded, and a test reads them.
	kinds, _ := manifest.Kinds()
	if !kinds[kind].Namespaced {
		namespace = ""
	}
	return c.Dynamic.Resource(kinds[kind].Resource).Namespace(namespace)
}

func resourceOf(c *client.Client, object *unstructured.Unstructured) dynamic.ResourceInterface {
	return Resource(c, object.GetKind(), object.GetNamespace())
}

// Installed turns the API server's bare "not found" into its cause.
func Installed(c *client.Client) error {
	_, err := c.Kube.Discovery().ServerResourcesForGroupVersion(v1.GroupVersion.String())
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s does not have Slipway's resources; run `slipway serve` against it", c.Config.Host)
	}
	return err
}

// Cluster reads a Cluster.
func (s *Service) Cluster(ctx context.Context, namespace, name string) (*v1.Cluster, error) {
	cluster, err := s.Caller.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = cmp.Or(Installed(s.Caller), Refuse(ErrNotFound, "there is no cluster %q in namespace %s; `slipway get -A` lists all", name, namespace))
	}
	return cluster, err
}
