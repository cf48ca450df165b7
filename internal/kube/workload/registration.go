package workload

import (
	"context"
	_ "embed"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	rbacv1 "k8s.io/client-go/applyconfigurations/rbac/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// registrationRole lists the Nodes that may register. Keeping the names in a ClusterRole means that the admission policy
// never changes, and that an administrator can allow other nodes with a role of their own.
const registrationRole = "slipway:register-nodes"

//go:embed registration.yaml
var registrationPolicy string

func (c *remote) AdmitNodes(ctx context.Context, names []string) error {
	role := rbacv1.ClusterRole(registrationRole)
	// A rule with no names would cover every name.
	if len(names) > 0 {
		role.WithRules(rbacv1.PolicyRule().WithAPIGroups(v1.GroupVersion.Group).WithResources("nodes").WithVerbs("register").WithResourceNames(names...))
	}
	applying, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := c.kube.RbacV1().ClusterRoles().Apply(applying, role, metav1.ApplyOptions{FieldManager: FieldManager, Force: true}); err != nil {
		return fmt.Errorf("apply ClusterRole %s: %w", registrationRole, err)
	}
	objects, err := ParseObjects(registrationPolicy)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := c.Apply(ctx, object); err != nil {
			return fmt.Errorf("apply %s: %w", RefOf(object), err)
		}
	}
	return nil
}

// deletePodsOn deletes the pods that are bound to a node, without waiting for its kubelet.
// Until they are gone, that kubelet's certificate can read their Secrets.
func (c *remote) deletePodsOn(ctx context.Context, node string) error {
	bound := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	pods, err := c.kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, bound)
	if err != nil {
		return err
	}
	for _, p := range pods.Items {
		atOnce := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(p.UID))}
		if err := c.kube.CoreV1().Pods(p.Namespace).Delete(ctx, p.Name, atOnce); ignoreNotFound(err) != nil {
			return fmt.Errorf("delete pod %s/%s: %w", p.Namespace, p.Name, err)
		}
	}
	return nil
}
