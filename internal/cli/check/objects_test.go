package check

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestANodeWithAPinnedKubeletIsCheckedWithTheImageThatItHas(t *testing.T) {
	node := corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.34.4+build"}}}
	if got := imageOn(node); got != "localhost/slipway/check:v1.34.4" {
		t.Errorf("with no list of images: %s", got)
	}
	node.Status.Images = []corev1.ContainerImage{{Names: []string{"localhost/slipway/pause:v1.34.3"}}, {Names: []string{"localhost/slipway/check:v1.34.3"}}}
	if got := imageOn(node); got != "localhost/slipway/check:v1.34.3" {
		t.Errorf("with one: %s", got)
	}
}
