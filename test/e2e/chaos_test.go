package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/sys/process"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

const (
	agentPIDs = `$(grep -la 'agent.ru[n]' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)`
	etcdPIDs  = `$(grep -la 'slipway.etc[d]' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)`
)

// smallDisk moves all that etcd and the agent write to one small file system, and has both start again on it.
const smallDisk = `pids="` + agentPIDs + ` ` + etcdPIDs + `"
kill -STOP $pids
mkdir /small; mount -t tmpfs -o size=300m tmpfs /small
for dir in /var/lib/etcd /var/lib/slipway /var/log/slipway; do mkdir -p /small$dir; cp -a $dir/. /small$dir; mount --bind /small$dir $dir; done
kill -KILL $pids`

func (s *site) cluster() (cluster v1.Cluster) {
	s.t.Helper()
	s.must(json.Unmarshal([]byte(s.slipway("get", "cluster", "dev", "-o", "json")), &cluster))
	return cluster
}

func (s *site) awaitCluster(what string, holds func(v1.ClusterStatus) bool) {
	s.t.Helper()
	await.NilWithin(s.t, patience, func() error {
		if cluster := s.cluster(); cluster.Status.ObservedGeneration != cluster.Generation || !holds(cluster.Status) {
			return fmt.Errorf("the cluster is not %s, but %s: %s", what, cluster.Status.Phase, cluster.Status.Message)
		}

		return nil
	})
}

func (s *site) awaitReady() {
	s.t.Helper()
	s.awaitCluster("Ready", func(status v1.ClusterStatus) bool { return status.Phase == v1.ClusterReady })
}

func (s *site) awaitUnhealthy(name string) {
	s.t.Helper()
	s.awaitCluster("short of "+name, func(status v1.ClusterStatus) bool {
		return slices.ContainsFunc(status.Members, func(m v1.MemberStatus) bool { return m.Name == name && !m.Healthy })
	})
}

func (s *site) etcdLeader() v1.Machine {
	s.t.Helper()
	members := s.cluster().Status.Members
	i := slices.IndexFunc(members, func(m v1.MemberStatus) bool { return m.Etcd == v1.EtcdLeader })
	if i < 0 {
		s.t.Fatalf("none of %v is the leader", members)
	}
	return s.machines(members[i].Name)[0]
}

// awaitWrite returns once the cluster has accepted a write of the given size.
func (s *site) awaitWrite(bytes int) {
	s.t.Helper()
	maps := s.kube().CoreV1().ConfigMaps("default")
	await.NilWithin(s.t, patience, func() error {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}, Data: map[string]string{"x": strings.Repeat("x", bytes)}}
		_, err := maps.Create(s.t.Context(), probe, metav1.CreateOptions{})
		return err
	})
}

// killAtRandom kills the server or the agent of some host, and reports whether it found one to kill.
func (s *site) killAtRandom(random *rand.Rand) bool {
	if random.IntN(3) == 0 {
		return process.Signal(s.serverPID(), syscall.SIGKILL) == nil
	}
	made := slices.DeleteFunc(s.machines(""), func(m v1.Machine) bool { return m.Spec.ProviderID == "" })
	cmd, err := s.host(made[random.IntN(len(made))]).Command(s.t.Context(), "sh", "-c", "kill -KILL "+agentPIDs)
	return err == nil && cmd.Run() == nil
}

func TestARealClusterSurvivesChaos(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.up("controlPlane: {machine: {driver: sandbox}}\npools: [{name: w, machine: {driver: sandbox}}]")
	verify := s.keepWriting()
	// Nothing that happens here is a reason to replace a machine.
	whole := func(machines int, kept []string) {
		t.Helper()
		s.awaitReady()
		now := names(s.machines(""))
		hosts, _ := filepath.Glob(filepath.Join(s.plane.Home.Sandbox(), "*", "hosts", "*"))
		if len(now) != machines || len(hosts) != machines || slices.ContainsFunc(kept, func(name string) bool { return !slices.Contains(now, name) }) {
			t.Errorf("the Machines were %v and are %v, with %d hosts", kept, now, len(hosts))
		}
	}

	s.step("the server and the agents are killed at random while the control plane grows", func() {
		before, random, kills := names(s.machines("")), rand.New(rand.NewPCG(1, 9)), 0
		s.slipway("scale", "--yes", "dev", "control-plane", "--replicas", "3")
		for kills < 20 {
			time.Sleep(time.Duration(500+random.IntN(3000)) * time.Millisecond)
			if s.killAtRandom(random) {
				kills++
			}
		}
		t.Attr("kills", fmt.Sprint(kills))
		s.slipway("up", "--timeout", patience.String())
		whole(4, before)
	})

	s.step("etcd's leader is cut off from the other nodes", func() {
		before, leader := names(s.machines("")), s.etcdLeader()
		s.on(leader, `nft 'add table inet cut; add chain inet cut in { type filter hook input priority -300; };
			add chain inet cut out { type filter hook output priority -300; };
			add rule inet cut in iifname != lo drop; add rule inet cut out oifname != lo drop'`)
		s.awaitUnhealthy(leader.Name)
		s.awaitWrite(1)
		s.on(leader, "nft delete table inet cut")
		whole(4, before)
	})

	s.step("the management API is unavailable for longer than the lease, while a worker is added", func() {
		before, processes := names(s.machines("")), s.processes()
		plane := s.plane.Processes()
		api := plane[slices.IndexFunc(plane, func(p agentapi.ProcessStatus) bool { return p.Name == embedded.APIServer })].PID
		server := s.awaitServer()
		s.slipway("scale", "--yes", "dev", "w", "--replicas", "2")
		s.must(process.Signal(api, syscall.SIGSTOP))
		thaw := sync.OnceFunc(func() { _ = process.Signal(api, syscall.SIGKILL) })
		t.Cleanup(thaw)
		await.NilWithin(t, patience, func() error {
			if s.serverPID() == server {
				return errors.New("the server has not given up its lease")
			}
			return nil
		})
		s.awaitWrite(1)
		thaw()
		s.slipway("up", "--timeout", patience.String())
		whole(5, before)
		now := s.processes()
		for name, pid := range processes {
			if now[name] != pid {
				t.Errorf("%s was restarted", name)
			}
		}
	})

	s.step("the disk of etcd's leader is full", func() {
		before, victim := names(s.machines("")), s.etcdLeader()
		s.on(victim, smallDisk)
		await.NilWithin(t, patience, func() error {
			if s.processes()[victim.Name+"/etcd"] == 0 {
				return errors.New("its etcd is not back")
			}
			return nil
		})
		s.on(victim, "! cat /dev/zero >/small/filler")
		// Its database has to grow for these.
		for range 30 {
			s.awaitWrite(500 << 10)
		}
		s.awaitUnhealthy(victim.Name)
		s.awaitWrite(1)
		s.on(victim, "rm /small/filler")
		whole(5, before)
	})

	verify()
	s.slipway("check", "dev")
}
