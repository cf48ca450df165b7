package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

const taintedWorker = `controlPlane: {replicas: 3, machine: {driver: sandbox}}
pools: [{name: w, labels: {tier: gold}, taints: [{key: gold, effect: PreferNoSchedule}], machine: {driver: sandbox}}]`

const greeter = `
apiVersion: v1
kind: Service
metadata: {name: greeter}
spec: {selector: {app: greeter}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: greeter}
spec:
  selector: {matchLabels: {app: greeter}}
  template:
    metadata: {labels: {app: greeter}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - {name: web, image: "` + busybox + `", command: [sh, -c, "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}
`

// awaitGreeting has a new pod on a Node reach the Service by its name.
func (s *site) awaitGreeting(pod, node string) {
	s.t.Helper()
	s.create(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  nodeName: %s
  restartPolicy: Never
  containers:
    - {name: client, image: %q, command: [sh, -c, "until timeout 5 wget -qO- http://greeter/; do sleep 1; done"]}
`, pod, node, busybox))
	s.awaitOutput("hello", "logs", pod)
}

// outliveDeletedNode deletes a worker's Node, and requires that it registers again with its labels and taints and a working pod network.
func (s *site) outliveDeletedNode() {
	t, nodes := s.t, s.kube().CoreV1().Nodes()
	worker, member := s.machines("dev-w")[0].Name, s.machines("dev-control-plane")[0].Name
	s.create(greeter)
	s.awaitGreeting("before", member)
	was, err := nodes.Get(t.Context(), worker, metav1.GetOptions{})
	s.must(err)

	s.kubectl("delete", "node", worker)
	await.NilWithin(t, patience, func() error {
		now, err := nodes.Get(t.Context(), worker, metav1.GetOptions{})
		if err != nil {
			return err
		}
		tainted := slices.ContainsFunc(now.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "gold" })
		if now.UID == was.UID || !workload.Ready(now) || now.Labels["tier"] != "gold" || !tainted || now.Spec.ProviderID != was.Spec.ProviderID {
			return fmt.Errorf("the Node has the labels %v and the spec %+v", now.Labels, now.Spec)
		}
		t.Attr("podRanges", was.Spec.PodCIDR+" "+now.Spec.PodCIDR)
		return nil
	})
	s.awaitGreeting("after", member)
	s.awaitReady()
}

// outliveDeletedControlPlane deletes every control-plane Machine with one command, under writes.
func (s *site) outliveDeletedControlPlane() {
	old := names(s.machines("dev-control-plane"))
	verifyWrites := s.keepWriting()
	s.kubectl(slices.Concat([]string{"--kubeconfig", s.plane.Home.Kubeconfig(), "delete", "--wait=false", "machines.slipway.dev"}, old)...)
	s.awaitReplaced("dev-control-plane", 3, old)
	s.awaitReady()
	verifyWrites()
}

func TestAClusterOutlivesTheDeletionOfANodeAndOfAllControlPlaneMachines(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.up(taintedWorker)
	workers := names(s.machines("dev-w"))
	s.step("a deleted Node returns", s.outliveDeletedNode)
	s.step("all control-plane Machines are replaced", s.outliveDeletedControlPlane)
	if now := names(s.machines("dev-w")); !slices.Equal(now, workers) {
		t.Errorf("the workers were %v and are %v", workers, now)
	}
}
