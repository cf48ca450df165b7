package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/internal/sys/process"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/s3server"
)

// offer lets a host reach a port of this machine's loopback at the same address, until the returned function is called.
func (s *site) offer(m v1.Machine, port int) (stop func()) {
	s.t.Helper()
	state, err := s.host(m).State()
	s.must(err)
	address, opened := fmt.Sprint("127.0.0.1:", port), make(chan error)
	var listener net.Listener
	go func() {
		runtime.LockOSThread()
		own, ownErr := os.Open("/proc/thread-self/ns/net")
		theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", state.Init.PID))
		if err = errors.Join(ownErr, err, unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET)); err == nil {
			listener, err = net.Listen("tcp", address)
		}
		opened <- errors.Join(err, unix.Setns(int(own.Fd()), unix.CLONE_NEWNET), own.Close(), theirs.Close())
	}()
	s.must(<-opened)
	ctx, stop := context.WithCancel(s.t.Context())
	forward := &balancer.Balancer{}
	forward.Set([]string{address}, nil)
	go forward.Serve(ctx, listener)
	return stop
}

// bucketSecret returns the Secret with the credentials of the test's S3 server.
func bucketSecret() string {
	const secret = "{apiVersion: v1, kind: Secret, type: slipway.dev/s3, metadata: {name: bucket}, stringData: {accessKey: %s, secretKey: %s}}"
	return fmt.Sprintf(secret, s3server.AccessKey, s3server.SecretKey)
}

func TestAClusterIsRestoredFromItsBucket(t *testing.T) {
	prereq.All(t)
	port := s3server.Start(t)
	s, stopOffer := newSite(t), func() {}
	env := []string{"AWS_ACCESS_KEY_ID=" + s3server.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3server.SecretKey}
	from := []string{"--from", "s3://" + s3server.Bucket + "/prod", "--endpoint", fmt.Sprint("127.0.0.1:", port), "--plain-http"}
	members := 3
	spec := func(schedule string) string {
		return fmt.Sprintf(`controlPlane: {replicas: %d, machine: {driver: sandbox}}
pools: [{name: w, machine: {driver: sandbox}}]
snapshots: {%s s3: {endpoint: "127.0.0.1:%d", plainHTTP: true, bucket: %s, folder: prod, credentialSecret: bucket}}`, members, schedule, port, s3server.Bucket)
	}
	// One restore replaces three machines, outlasts two restarts of the server, and then waits for the health probe.
	s.env, s.limit = env, 3*patience
	s.up(spec(""), bucketSecret())
	for _, m := range s.machines("dev-control") {
		earlier, this := stopOffer, s.offer(m, port)
		stopOffer = func() { earlier(); this() }
	}
	s.create(keeper)
	s.awaitOutput("keeper is up", "logs", "keeper")
	s.kubectl("create", "secret", "generic", "kept", "--from-literal=key=precious")
	s.slipway("snapshot", "create", "dev", "first")
	key := s.kubectl("--kubeconfig", s.plane.Home.Kubeconfig(), "get", "secret", "dev-snapshot-key", "-o", "go-template={{.data.key | base64decode}}")
	wantRestored := func(s *site) {
		t.Helper()
		s.connect()
		if got := s.kubectl("get", "secrets", "-o", "go-template={{range .items}}{{.data.key | base64decode}}{{end}}"); got != "precious" {
			t.Errorf("the Secrets hold %q", got)
		}
		nodes := strings.Fields(s.kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"))
		if got, want := nodes, names(s.machines("")); !slices.Equal(got, want) || len(got) != members+1 {
			t.Errorf("the Nodes are %v and the Machines %v", got, want)
		}
		s.slipway("check", "dev")
	}

	s.step("agents keep the schedule with the server stopped", func() {
		s.up(spec("schedule: '@every 10s', retention: 2,"))
		server, seen := s.awaitServer(), map[string]bool{}
		s.must(process.Signal(server, syscall.SIGSTOP))
		await.NilWithin(t, patience, func() error {
			var list v1.EtcdSnapshotList
			s.must(json.Unmarshal([]byte(s.slipway(append([]string{"snapshot", "list", "dev", "-o", "json"}, from...)...)), &list))
			for _, item := range list.Items {
				seen[item.Name] = true
			}
			if len(seen) < 4 || len(list.Items) != 3 || list.Items[0].Name != "first" {
				return fmt.Errorf("the bucket has had %v, and has %d", seen, len(list.Items))
			}
			return nil
		})
		s.must(process.Signal(server, syscall.SIGKILL))
		s.up(spec(""))
	})
	s.step("with its key rotated and every control-plane machine destroyed, it is restored, although the server is killed", func() {
		s.slipway("rotate-certs", "--yes", "dev", "--encryption-key")
		s.kubectl("create", "secret", "generic", "later", "--from-literal=key=lost")
		revision := func() int {
			list, err := s.kube().CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
			s.must(err)
			number, _ := strconv.Atoi(list.ResourceVersion)
			return number
		}
		before, old, workers := revision(), s.machines("dev-control"), names(s.machines("dev-w"))
		stopOffer()
		for _, m := range old {
			s.must(s.host(m).Remove(t.Context()))
		}
		s.killedAt([]string{"the restore (machines)", "the restore (start)"}, "snapshot", "restore", "--yes", "dev", "first")
		s.awaitReplaced("dev-control-plane", members, names(old))
		wantRestored(s)
		s.awaitOutput("keeper is up", "logs", "keeper")
		restarts := s.kubectl("get", "pod", "keeper", "-o", "jsonpath={.status.containerStatuses[0].restartCount}")
		if restarts != "0" || !slices.Equal(workers, names(s.machines("dev-w"))) || revision() <= before {
			t.Errorf("the pod has restarted %s times; the workers were %v; the revision was %d and is %d", restarts, workers, before, revision())
		}
	})
	s.step("an empty management plane recreates it from the bucket and the key", func() {
		s.slipway("down", "--purge", "--yes", "--force")
		s.slipway("up", "--no-cluster")
		restore := append([]string{"snapshot", "restore", "--yes", "dev", "first"}, from...)
		s.refused([]string{"another key", "nothing was changed"}, append(restore, "--key-file", s.write("wrong", strings.Repeat("x", 64)))...)
		s.slipway(append(restore, "--key-file", s.write("key", "\ufeff"+key+"\r\n"))...)
		wantRestored(s)
	})
}
