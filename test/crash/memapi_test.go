package crash

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/memapi"
	"slipway.dev/slipway/test/support/testenv"
)

// transcript sends the kinds of request that the controllers depend on, and lists an API server's responses.
func transcript(e *testenv.Env, api *client.Client) (lines []string) {
	ctx, planes, secrets := e.T.Context(), api.ControlPlanes(e.Namespace), api.Kube.CoreV1().Secrets(e.Namespace)
	var lastVersion string
	record := func(plane *v1.ControlPlane, err error) *v1.ControlPlane {
		if err != nil {
			lines = append(lines, "refused: "+string(apierrors.ReasonForError(err)))
			return nil
		}
		lines = append(lines, fmt.Sprintf("generation %d, new version %t, replicas %d, status %d, deleting %t, finalizers %v",
			plane.Generation, plane.ResourceVersion != lastVersion, *plane.Spec.Replicas, plane.Status.Replicas, plane.DeletionTimestamp != nil, plane.Finalizers))
		lastVersion = plane.ResourceVersion
		return plane
	}
	patch := func(text string, subresource ...string) {
		record(planes.Patch(ctx, "p", types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresource...))
	}
	wanted := &v1.ControlPlane{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1.ControlPlaneSpec{ClusterName: "a"}, Status: v1.ControlPlaneStatus{Replicas: 7}}
	wanted.Spec.Template.Spec.Driver, wanted.Spec.Template.Spec.Roles = "simulated", []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}
	created, err := planes.Create(ctx, wanted, metav1.CreateOptions{})
	e.Must(err)
	record(created, nil)
	record(planes.Create(ctx, wanted, metav1.CreateOptions{}))
	patch(`{"spec": {"replicas": 3}, "status": {"replicas": 5}}`)
	patch(`{"spec": {"replicas": 5}, "status": {"replicas": 2, "updatedReplicas": 0, "readyReplicas": 0}}`, "status")
	patch(`{"metadata": {"labels": {"a": "b"}}}`)
	patch(`{"spec": {"replicas": 3}}`)
	patch(fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "spec": {"replicas": 1}}`, created.ResourceVersion))
	record(planes.UpdateStatus(ctx, created, metav1.UpdateOptions{}))

	watch, err := secrets.Watch(ctx, metav1.ListOptions{FieldSelector: "type=a/b", SendInitialEvents: new(true),
		ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
	e.Must(err)
	defer watch.Stop()
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(created, v1.GroupVersion.WithKind("ControlPlane"))}
	for _, secret := range []*corev1.Secret{
		{ObjectMeta: metav1.ObjectMeta{Name: "other"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "owned", OwnerReferences: owners, Finalizers: []string{v1.Finalizer}},
			Type: "a/b", StringData: map[string]string{"k": "v"}},
	} {
		_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
		e.Must(err)
	}
	awaitEvent := func() {
		for event := range watch.ResultChan() {
			if secret := event.Object.(*corev1.Secret); secret.Name != "" {
				lines = append(lines, fmt.Sprintf("%s %s %s, deleting %t", event.Type, secret.Name, secret.Data["k"], secret.DeletionTimestamp != nil))
				return
			}
		}
	}
	awaitEvent()
	record(created, planes.Delete(ctx, "p", metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions("other")}))
	e.Must(planes.Delete(ctx, "p", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	awaitEvent()
	record(planes.Get(ctx, "p", metav1.GetOptions{}))
	_, err = secrets.Patch(ctx, "owned", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	e.Must(err)
	awaitEvent()
	await.Nil(e.T, func() error {
		_, err := planes.Get(ctx, "p", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("the owner has outlived its dependent"), err)
	})
	return lines
}

// The tests in test/histories are valid only if the in-memory API server behaves like a real one.
func TestTheInMemoryAPIServerRespondsLikeARealOne(t *testing.T) {
	t.Parallel()
	e := testenv.Namespace(t)
	inMemory, err := client.New(memapi.New().Config())
	e.Must(err)
	want, got := transcript(e, e.API), transcript(e, inMemory)
	if !slices.Equal(got, want) {
		t.Errorf("in memory:\n%s\nreal:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
