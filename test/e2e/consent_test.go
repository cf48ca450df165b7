package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/test/support/prereq"
)

func TestTheReadmesCommandsWorkAndNothingIsDestroyedOrLeakedUnasked(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.slipway("up")
	s.step("the README's commands need no flag", func() {
		s.slipway("check", "dev")
		s.connect()
		s.slipway("scale", "dev", "workers", "--replicas", "3")
		s.slipway("why", "dev")
		s.slipway("up")
	})
	s.step("the kubeconfig is an administrator's by RBAC, for a year on loopback", func() {
		if who := s.kubectl("auth", "whoami"); !strings.Contains(who, "slipway:admins") || strings.Contains(who, "system:masters") {
			t.Error(who)
		}
		s.kubectl("get", "secrets", "-A")
		config, err := clientcmd.LoadFromFile(s.kubeconfigPath())
		s.must(err)
		user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
		if left := time.Until(pki.End(string(user.ClientCertificateData))); left.Round(24*time.Hour) != pki.Lifetime {
			t.Errorf("it expires in %s", left)
		}
	})
	s.step("the admin kubeconfig is recorded", func() {
		admin := s.write("admin", s.slipway("kubeconfig", "dev", "--admin"))
		who := s.kubectl("--kubeconfig", admin, "auth", "whoami")
		record, err := os.ReadFile(filepath.Join(s.plane.LogDir(), "audit.log"))
		if s.must(err); !strings.Contains(who, "system:masters") || strings.Count(string(record), `"name":"dev","detail":"admin"`) != 1 {
			t.Errorf("%s\n%s", who, record)
		}
	})
	s.step("a piped answer destroys nothing", func() {
		for _, args := range []string{"delete cluster dev", "down --purge", "down --purge --force", "scale dev workers --replicas 1"} {
			_, err := s.try("y\n", s.program, strings.Fields(args)...)
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 || !strings.Contains(err.Error(), "--yes") {
				t.Fatalf("slipway %s: %v", args, err)
			}
		}
		if machines := s.machines("dev-workers"); len(machines) != 3 {
			t.Errorf("%d workers are left", len(machines))
		}
	})
	s.step("a flag's value that a process logs is not in a support bundle", func() {
		// No metric has this name, so the scheduler still works and the change passes its health gate.
		const value = "INLINE_31415"
		file := s.write("flag.yaml", `{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: {controlPlane: {machine: {driver: sandbox}},
  pools: [{name: workers, replicas: 3, machine: {driver: sandbox}}], components: {scheduler: {args: {v: "1", disabled-metrics: `+value+`}}}}}`)
		s.slipway("apply", "-f", file, "--wait", "--timeout", patience.String())
		if log := s.slipway("logs", s.machines("dev-control")[0].Name, "kube-scheduler", "--tail", "2000"); !strings.Contains(log, value) {
			t.Fatalf("the scheduler has not logged its flag:\n%s", log)
		}
		content, err := s.try("", "tar", "-xzOf", strings.TrimSpace(s.slipway("support-bundle", "dev")))
		if s.must(err); strings.Contains(content, value) || !strings.Contains(content, `--disabled-metrics="[(left out)]"`) {
			t.Error("the bundle has the flag's value, or lacks the scheduler's log")
		}
	})
	s.slipway("down")
}
