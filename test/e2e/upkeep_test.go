package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/process"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

const small = "controlPlane: {machine: {driver: sandbox}}\npools: [{name: w, machine: {driver: sandbox}}]"

// tokenWorks calls the API server with the token and the CA that a running pod has now.
func (s *site) tokenWorks() {
	s.t.Helper()
	const dir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	config := &rest.Config{Host: s.status().APIEndpoint, BearerToken: s.kubectl("exec", "keeper", "--", "cat", dir+"token")}
	config.CAData = []byte(s.kubectl("exec", "keeper", "--", "cat", dir+"ca.crt"))
	reviews := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews()
	_, err := reviews.Create(s.t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	s.must(err)
}

// issueShortLivedKubeconfigs requires that a kubeconfig has only the rights of its user, and expires.
func (s *site) issueShortLivedKubeconfigs() {
	ann := s.write("ann", s.slipway("kubeconfig", "dev", "--user", "ann", "--group", "web", "--ttl", "8s"))
	if got := s.kubectl("--kubeconfig", ann, "auth", "whoami"); !strings.Contains(got, "ann") || !strings.Contains(got, "web") {
		s.t.Error(got)
	}
	if _, err := s.try("", s.kubectlPath(), "--kubeconfig", ann, "get", "secrets"); err == nil || !strings.Contains(err.Error(), "Forbidden") {
		s.t.Error(err)
	}
	s.kubectl("--kubeconfig", s.write("admin", s.slipway("kubeconfig", "dev", "--ttl", "1h")), "get", "secrets")
	await.Nil(s.t, func() error {
		if _, err := s.try("", s.kubectlPath(), "--kubeconfig", ann, "auth", "whoami"); err == nil {
			return errors.New("the credential has not expired")
		}
		return nil
	})
}

// rotateCAsUnderARunningPod requires that the cluster works in every phase of a rotation, although the server is killed in each.
func (s *site) rotateCAsUnderARunningPod() {
	s.kubectl("create", "secret", "generic", "kept", "--from-literal=key=precious")
	old := s.write("old", s.slipway("kubeconfig", "dev"))
	for _, phase := range [][]string{{"--ca", "--hold-after", "Trust"}, {"--continue", "--hold-after", "Reissue"}, {"--continue"}} {
		if len(phase) > 1 {
			s.kubectl("--kubeconfig", old, "get", "secrets")
		}
		s.killedAt([]string{"the rotation ("}, append([]string{"rotate-certs", "--yes", "dev"}, phase...)...)
		s.connect()
		s.slipway("check", "dev")
		s.tokenWorks()
	}
	if _, err := s.try("", s.kubectlPath(), "--kubeconfig", old, "get", "secrets"); err == nil || !strings.Contains(err.Error(), "logged in") {
		s.t.Errorf("the old kubeconfig is not refused: %v", err)
	}
	s.awaitOutput("cHJlY2lvdXM", "get", "secret", "kept", "-o", "yaml")
	if got := s.kubectl("get", "pod", "keeper", "-o", "jsonpath={.status.containerStatuses[0].restartCount}"); got != "0" {
		s.t.Errorf("the pod was restarted %s times", got)
	}
}

func TestExpiredCertificatesRecover(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.step("certificates that expired while everything was stopped are renewed", func() {
		s.up(small + "\npki: {certificateLifetime: 1m}")
		stale := s.write("stale", s.slipway("kubeconfig", "dev", "--admin"))
		s.slipway("down")
		<-time.After(61 * time.Second)
		s.slipway("up", "--timeout", patience.String())
		if _, err := s.try("", s.kubectlPath(), "--kubeconfig", stale, "get", "secrets"); err == nil {
			t.Error("the kubeconfig had not expired")
		}
		s.up(small)
		s.slipway("check", "dev")
	})
}

func TestRootCanOperateANodeWithoutTheServer(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.up(small)
	plane, worker := s.machines("dev-control")[0], s.machines("dev-w")[0]
	const node, file = agentapi.Binary + " node ", "/etc/kubernetes/pki/ca.crt"
	awaitOn := func(m v1.Machine, script, want string) {
		t.Helper()
		await.NilWithin(t, patience, func() error {
			if got := s.on(m, script+" 2>&1 || true"); !strings.Contains(got, want) {
				return fmt.Errorf("%s printed %q, without %q", script, got, want)
			}
			return nil
		})
	}
	s.step("a deleted file is restored and reported, unless the node is on hold", func() {
		s.on(worker, node+"hold; rm "+file)
		s.on(plane, "echo >>"+file)
		awaitOn(plane, node+"status", "Repaired: "+file)
		// The worker's agent started later, and has reconciled once by the time that the other has reconciled twice.
		s.on(plane, "rm "+file)
		awaitOn(plane, "cat "+file, "CERTIFICATE")
		s.on(worker, "test ! -e "+file+"; "+node+"release")
		s.slipway("retry", "dev")
		s.awaitOutput(file+" was changed or deleted", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "events")
		awaitOn(worker, "cat "+file, "CERTIFICATE")
	})
	s.step("logs, a support bundle and a reboot", func() {
		if got := s.slipway("logs", worker.Name, "kubelet", "--tail", "3"); strings.Count(got, "\n") != 3 {
			t.Error(got)
		}
		bundle, err := s.try("", "tar", "-xzOf", strings.TrimSpace(s.slipway("support-bundle", "dev")))
		if s.must(err); !strings.Contains(bundle, "Started kubelet") || strings.Contains(bundle, "PRIVATE KEY") {
			t.Error("the bundle lacks the kubelet's log, or has a key")
		}
		boot := s.on(worker, "cat /run/slipway/boot-id")
		if s.slipway("node", "reboot", "--yes", worker.Name); s.on(worker, "cat /run/slipway/boot-id") == boot {
			t.Error("it has not rebooted")
		}
	})
	s.step("it takes a snapshot and restores it, and the server then continues from there", func() {
		s.kubectl("create", "configmap", "before")
		server := s.awaitServer()
		s.must(process.Signal(server, syscall.SIGSTOP))
		awaitOn(plane, node+"etcd members", plane.Name+"   Leader")
		awaitOn(plane, node+"etcd defragment", "Alarms: none")
		awaitOn(plane, node+"logs etcd --tail 0", "defragment")
		s.on(plane, node+"snapshot by-hand; head -c 100000 "+agentapi.SnapshotDir+"/by-hand.snapshot >/tmp/short.snapshot")
		s.kubectl("create", "configmap", "after")
		awaitOn(plane, node+"restore --yes /tmp/short.snapshot", "truncated or damaged; nothing was stopped")
		s.on(plane, node+"restore --yes by-hand; "+node+"kubeconfig >/tmp/admin")
		awaitOn(plane, agentapi.SharedBlobDir+"/"+s.release.Programs["kubectl"].SHA256+" --kubeconfig /tmp/admin get configmaps -o name", "configmap/before")
		s.must(process.Signal(server, syscall.SIGKILL))
		s.awaitOutput("runs on the snapshot's data", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "events")
		s.slipway("up", "--timeout", patience.String())
		if got := s.kubectl("get", "configmaps", "-o", "name"); !strings.Contains(got, "before") || strings.Contains(got, "after") {
			t.Error(got)
		}
		s.slipway("check", "dev")
	})
}
