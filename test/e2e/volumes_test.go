package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

// statefulPod writes to a local volume on the node $NODE, and has a Secret.
const statefulPod = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: by-hand
  local: {path: /var/data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$NODE]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: orders}
spec: {accessModes: [ReadWriteOnce], storageClassName: by-hand, resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Secret
metadata: {name: password}
stringData: {value: example}
---
# A drain leaves this pod bound to the node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: agent, image: "` + busybox + `", command: [sleep, "86400"], envFrom: [{secretRef: {name: password}}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, persistentVolumeClaim: {claimName: orders}}]
  containers:
    - name: db
      image: ` + busybox + `
      command: [sh, -c, "echo precious >/data/orders; exec sleep 86400"]
      envFrom: [{secretRef: {name: password}}]
      volumeMounts: [{name: data, mountPath: /data}]
`

// asKubelet returns a client with a copy of a machine's kubelet certificate.
func (s *site) asKubelet(m v1.Machine) kubernetes.Interface {
	s.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfigPath())
	s.must(err)
	pair := []byte(s.on(m, "cat $(find /etc /var/lib/slipway -name kubelet-client.pem)"))
	config.CertData, config.KeyData = pair, pair
	return kubernetes.NewForConfigOrDie(config)
}

// awaitSaid runs slipway until it prints all the texts, whatever its exit status.
func (s *site) awaitSaid(texts []string, stdin string, args ...string) {
	s.t.Helper()
	await.NilWithin(s.t, patience, func() error {
		output, err := s.try(stdin, s.program, args...)
		for _, text := range texts {
			if !strings.Contains(output, text) {
				return fmt.Errorf("want %q in %q (%w)", text, output, err)
			}
		}
		return nil
	})
}

func TestALocalVolumeHoldsItsMachineAndADeletedMachinesKubeletIsLockedOut(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	const cluster = "{controlPlane: {machine: {driver: sandbox}}, pools: [{name: %s, machine: {driver: sandbox}}]}"
	s.up(fmt.Sprintf(cluster, "old"))
	holder := s.machines("dev-old")[0]
	kubelet := s.asKubelet(holder).CoreV1()
	s.on(holder, "mkdir /var/data")
	s.create(strings.ReplaceAll(statefulPod, "$NODE", holder.Name))
	s.kubectl("wait", "--for=condition=Ready", "pod/db", "--timeout=3m")
	wantUntouched := func() {
		t.Helper()
		s.awaitSaid([]string{"default/orders", "slipway delete machine " + holder.Name + " --discard-data -n default"}, "", "why", "dev")
		node, err := s.kube().CoreV1().Nodes().Get(t.Context(), holder.Name, metav1.GetOptions{})
		if s.must(err); node.Spec.Unschedulable || s.kubectl("exec", "db", "--", "cat", "/data/orders") != "precious\n" {
			t.Fatal("the node was cordoned, or its data is gone")
		}
	}

	s.step("renaming the pool names the claim and the pod, and holds the machine", func() {
		renamed := "{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: " + fmt.Sprintf(cluster, "new") + "}"
		s.awaitSaid([]string{"default/orders", "default/db have no controller"}, renamed, "plan", "-f", "-")
		s.slipway("apply", "--yes", "--wait=false", "-f", s.write("renamed.yaml", renamed))
		wantUntouched()
	})
	s.step("deleting the machine does not end the hold", func() {
		s.slipway("delete", "machine", holder.Name, "--yes", "--wait=false")
		s.awaitSaid([]string{"Drainable", v1.ReasonLocalVolumes}, "", "get", "machine", holder.Name, "-o", "json")
		wantUntouched()
		_, err := kubelet.Secrets("default").Get(t.Context(), "password", metav1.GetOptions{})
		s.must(err)
	})
	s.step("the machine is deleted when its claim is deleted", func() {
		s.kubectl("delete", "pod/db", "pvc/orders")
		await.NilWithin(t, patience, func() error {
			if left := s.machines("dev-old"); len(left) > 0 {
				return fmt.Errorf("%v is left", names(left))
			}
			return nil
		})
	})
	s.step("a copy of its kubelet's key can neither register nor read a Secret", func() {
		_, err := kubelet.Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: holder.Name}}, metav1.CreateOptions{})
		if !apierrors.IsForbidden(err) {
			t.Errorf("it registered: %v", err)
		}
		if _, err := kubelet.Secrets("default").Get(t.Context(), "password", metav1.GetOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("it read the Secret: %v", err)
		}
	})
	s.step("a stopped host is reported", func() {
		worker := s.machines("dev-new")[0]
		s.must(s.host(worker).Stop(t.Context()))
		s.awaitSaid([]string{worker.Name + " is stopped"}, "", "why", "dev")
	})
}
