package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/sshhosts"
)

func TestHostsWithNoInboundRouteJoinAndSurviveARestartAndAPartition(t *testing.T) {
	s := newSite(t)
	prereq.Program(t, "curl")
	servers := sshhosts.New(t)
	plane, worker := servers.Add("plane", "a"), servers.Add("worker", "c")
	before := worker.Run(inventory)
	var port int
	s.must(loopback.Ports(&port))
	gateway := fmt.Sprint("127.0.0.1:", port)
	s.env = []string{"SLIPWAY_JOIN_LISTEN=" + gateway}
	// This is the hosts' only outbound route, and they have no inbound route.
	way := &balancer.Balancer{}
	way.Set([]string{gateway}, nil)
	life, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	for _, h := range []sshhosts.Host{plane, worker} {
		go way.Serve(life, s.listenIn(h.Host, gateway))
	}
	s.slipway("up", "--wait=false", "-f", s.write("dev.yaml", "{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}}"))
	s.refused([]string{"--address"}, "join-command", "dev")
	forPlane := s.slipway("join-command", "dev", "--roles", "etcd,controlplane", "--address", gateway)
	forWorker := s.slipway("join-command", "dev")
	for line, want := range map[string]string{
		s.slipway("join-command", "dev", "--ttl", "1ms"):                               "has expired",
		regexp.MustCompile(`... sh\n`).ReplaceAllString(forWorker, "000 sh"):           "is wrong",
		regexp.MustCompile(`sha256//....`).ReplaceAllString(forWorker, "sha256//0000"): "does not match pinned",
	} {
		if output, _ := worker.TryAs("root", line); !strings.Contains(output, want) {
			t.Errorf("want %q: %s", want, output)
		}
	}
	s.wantClean(worker, before)

	plane.As("root", forPlane)
	worker.As("ops", forWorker)
	worker.As("ops", forWorker)
	if got := s.slipway("up", "--timeout", patience.String()); !strings.Contains(got, "2/2 nodes Ready") {
		t.Fatal(got)
	}
	if m := s.machines("dev-worker"); len(m) != 1 || !slices.Equal(m[0].Spec.Roles, []v1.Role{v1.RoleWorker}) {
		t.Fatalf("%+v", m)
	}

	change := func(pods string) {
		t.Helper()
		patch := `{"spec": {"components": {"kubelet": {"args": {"max-pods": "` + pods + `"}}}}}`
		s.kubectl("--kubeconfig", s.plane.Home.Kubeconfig(), "patch", "cluster", "dev", "--type", "merge", "-p", patch)
	}
	s.killServer()
	change("71")
	s.slipway("up", "--timeout", patience.String())
	worker.Run("grep -q max-pods=7[1] /proc/[0-9]*/cmdline")
	way.Set(nil, nil)
	change("72")
	s.awaitOutput("tunnel is not connected", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "cluster", "dev", "-o", "yaml")
	way.Set([]string{gateway}, nil)
	s.awaitOutput("Ready", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "cluster", "dev", "-o", "jsonpath={.status.phase}")
	worker.Run("grep -q max-pods=7[2] /proc/[0-9]*/cmdline")

	s.deployAChart()

	// Only now is an inbound route opened, for the cluster's users.
	endpoint := fmt.Sprintf(`{"spec": {"endpoint": {"host": "127.0.0.1", "port": %d}}}`, plane.Expose("6443"))
	s.kubectl("--kubeconfig", s.plane.Home.Kubeconfig(), "patch", "cluster", "dev", "--type", "merge", "-p", endpoint)
	s.slipway("up", "--timeout", patience.String())
	s.slipway("check", "dev")
	s.slipway("delete", "--yes", "cluster", "dev", "--timeout", patience.String())
	s.wantClean(worker, before)
	s.wantClean(plane, before)
}
