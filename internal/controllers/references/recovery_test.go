package references

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func TestASnapshotHoldsTheValuesThatWereAppliedAndNotThoseThatFailed(t *testing.T) {
	ref, named, cached := &v1.KeyRef{Name: "n", Key: "k"}, metav1.ObjectMeta{Name: "n"}, map[string][]byte{"k": []byte("broken")}
	saved := drivers.Recovery{
		Secrets:    []corev1.Secret{{ObjectMeta: named, Data: cached}},
		ConfigMaps: []corev1.ConfigMap{{ObjectMeta: named, Data: map[string]string{"k": "broken"}}},
	}
	saved.Spec.Files = []v1.File{{Path: "/a", ContentFrom: &v1.ValueSource{ConfigMapKeyRef: ref}}, {Path: "/inline"}}
	applied := drivers.Configuration{Files: []drivers.File{{Path: "/a", Content: []byte("file")}, {Path: "/inline"}}}
	applied.Components.Kubelet.Env = []v1.EnvVar{{Name: "A", Value: "variable", ValueFrom: &v1.ValueSource{SecretKeyRef: ref}}}
	useAppliedValues(&saved, applied)
	secret, m := saved.Secrets[0], saved.ConfigMaps[0]
	if string(secret.Data["k"]) != "variable" || string(m.BinaryData["k"]) != "file" || len(m.Data) > 0 || string(cached["k"]) != "broken" {
		t.Errorf("%+v, and the cache has %q", saved, cached)
	}
}
