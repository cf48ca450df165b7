package health

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestACandidateMountsCopiesStartsPromptlyAndGetsNoQueries(t *testing.T) {
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "coredns"}}
	candidate := Candidate{ConfigMaps: []corev1.ConfigMap{{ObjectMeta: objectMeta("coredns")}}}
	candidate.Template.Spec = corev1.PodSpec{
		Volumes:    []corev1.Volume{{VolumeSource: corev1.VolumeSource{ConfigMap: source}}},
		Containers: []corev1.Container{{ReadinessProbe: &corev1.Probe{InitialDelaySeconds: 30}, LivenessProbe: &corev1.Probe{InitialDelaySeconds: 60}}},
	}
	pod, copies := candidate.objects("p", "n")
	container := pod.Spec.Containers[0]
	if copies[0].Name == "coredns" || pod.Spec.Volumes[0].ConfigMap.Name != copies[0].Name || source.Name != "coredns" {
		t.Errorf("the pod mounts %s, and the copy is %s", pod.Spec.Volumes[0].ConfigMap.Name, copies[0].Name)
	}
	if container.ReadinessProbe.InitialDelaySeconds != 0 || container.StartupProbe == nil || len(pod.Spec.ReadinessGates) == 0 {
		t.Errorf("%+v", pod.Spec)
	}
}

func TestOnlyACorefileThatRestrictsClientsMayTurnTheProbeAway(t *testing.T) {
	for plugin, want := range map[string]bool{"bind eth0": true, "acl {": true, "cache 30": false, "# bind eth0": false} {
		configMap := corev1.ConfigMap{Data: map[string]string{"Corefile": ".:53 {\n  " + plugin + "\n}"}}
		if got := restrictsClients(configMap); got != want {
			t.Errorf("%s: got %t", plugin, got)
		}
	}
}
