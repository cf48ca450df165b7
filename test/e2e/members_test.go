package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

const (
	controlPlaneGroup = "dev-control-plane"
	threeMembers      = `controlPlane: {replicas: 3, healthCheck: {notReadyTimeout: %s}, machine: {driver: sandbox}}
components: {controllerManager: {args: {node-monitor-grace-period: 30s}}}
pools: [{name: w, machine: {driver: sandbox}}]`
	nodeGracePeriod = 30 * time.Second
)

// upWithThreeMembers has a member replaced soon, but later than a Node whose kubelet had stayed with it would leave Ready.
func (s *site) upWithThreeMembers() {
	s.t.Helper()
	// On a busy machine a new Node needs longer than the short time-out to become Ready.
	s.up(fmt.Sprintf(threeMembers, patience))
	s.up(fmt.Sprintf(threeMembers, nodeGracePeriod+5*time.Second))
}

// servedWorkload has a server on the worker, and on the named Node a client that logs the outcome of each request to its Service.
const servedWorkload = `
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {name: web, image: "` + busybox + `", command: [sh, -c, "echo served >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeName: %s
  terminationGracePeriodSeconds: 1
  containers:
    - name: client
      image: "` + busybox + `"
      command: [sh, -c, 'while sleep 1; do timeout 10 wget -qO- http://$WEB_SERVICE_HOST/ || echo failed; done']
`

// keepServing runs a workload, and returns a function that fails the test if a request has failed since the first that was served.
func (s *site) keepServing(clientNode string) (verify func()) {
	service, pods, _ := strings.Cut(fmt.Sprintf(servedWorkload, clientNode), "---")
	s.create(service)
	s.create(pods)
	s.awaitOutput("served", "logs", "client")
	return func() {
		s.t.Helper()
		_, log, _ := strings.Cut(s.kubectl("logs", "client"), "served")
		served, failed := strings.Count(log, "served"), strings.Count(log, "failed")
		if s.t.Attr("requestsServed", fmt.Sprint(served)); failed > 0 || served == 0 {
			s.t.Errorf("the workload has served %d requests and failed %d", served, failed)
		}
	}
}

// observer returns a client that connects anew for each request, so that it sees the cluster also where a balancer keeps old connections.
func (s *site) observer() kubernetes.Interface {
	s.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfigPath())
	s.must(err)
	tlsConfig, err := rest.TLSConfigFor(config)
	s.must(err)
	config.QPS = -1
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
	kube, err := kubernetes.NewForConfigAndClient(config, client)
	s.must(err)
	return kube
}

// readiness holds the Ready condition that each of some Nodes had at first.
type readiness map[string]corev1.NodeCondition

func (s *site) readinessOf(nodes []string) readiness {
	s.t.Helper()
	before := readiness{}
	for _, name := range nodes {
		node, err := s.observer().CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{})
		s.must(err)
		before[name] = workload.ReadyCondition(node)
	}
	return before
}

// stayedReady ends the test if one of the Nodes has left Ready, also for a moment. It returns an error if it cannot tell.
func (s *site) stayedReady(before readiness) error {
	s.t.Helper()
	for name, was := range before {
		node, err := s.observer().CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		now := workload.ReadyCondition(node)
		if now.Status != corev1.ConditionTrue || !now.LastTransitionTime.Equal(&was.LastTransitionTime) {
			s.t.Fatalf("the Node %s has left Ready: %+v", name, now)
		}
	}
	return nil
}

// heartbeatsAfter returns an error unless each of the Nodes has renewed its Lease after a time.
func (s *site) heartbeatsAfter(nodes readiness, after time.Time) error {
	for name := range nodes {
		lease, err := s.observer().CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(s.t.Context(), name, metav1.GetOptions{})
		if err != nil || !lease.Spec.RenewTime.After(after) {
			return errors.Join(err, fmt.Errorf("the kubelet of %s has not renewed its Lease", name))
		}
	}
	return nil
}

// slowly waits with a pause between its tries, for a condition that is costly to check and takes many seconds.
func slowly(t *testing.T, try func() error) {
	t.Helper()
	tick := time.Tick(time.Second)
	await.NilWithin(t, 3*time.Minute, func() error {
		<-tick
		return try()
	})
}

// busiestMember returns the control-plane machine that a machine has the most connections to, and the others.
func (s *site) busiestMember(from v1.Machine) (busiest v1.Machine, others []v1.Machine) {
	s.t.Helper()
	sockets := s.on(from, "cat /proc/net/tcp")
	connections := func(m v1.Machine) int {
		i := slices.IndexFunc(m.Status.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP })
		ip := netip.MustParseAddr(m.Status.Addresses[i].Address).As4()
		// The kernel prints the remote address with its bytes reversed, and then the state, of which 01 is established.
		return strings.Count(sockets, fmt.Sprintf("%02X%02X%02X%02X:%04X 01", ip[3], ip[2], ip[1], ip[0], 6443))
	}
	members := s.machines(controlPlaneGroup)
	slices.SortFunc(members, func(a, b v1.Machine) int { return connections(b) - connections(a) })
	if connections(members[0]) == 0 {
		s.t.Fatalf("%s is connected to no API server:\n%s", from.Name, sockets)
	}
	return members[0], members[1:]
}

// memberFault is a way to break one of three members.
type memberFault struct {
	// script runs on the member, with the pids of its etcd in $etcd and of all its node's processes in $all.
	script string
	// deletesNode has the Node of a second member deleted too.
	deletesNode bool
	// stopsAgent is true if nothing on the member can act any more.
	stopsAgent bool
}

var (
	dataDeleted = memberFault{script: "rm -rf /var/lib/etcd/member; kill -KILL $etcd"}
	dataCorrupt = memberFault{deletesNode: true, script: `kill -STOP $etcd
for file in /var/lib/etcd/member/snap/db /var/lib/etcd/member/wal/*.wal; do dd if=/dev/urandom of=$file bs=64k count=16 conv=notrunc; done
kill -KILL $etcd`}
	etcdHung = memberFault{script: "kill -STOP $etcd"}
	hostHung = memberFault{stopsAgent: true, script: `kill -STOP $all ` + agentPIDs + `
nft 'add table inet cut; add chain inet cut in { type filter hook input priority -300; policy drop; };
	add chain inet cut out { type filter hook output priority -300; policy drop; }'`}
)

func (s *site) breakMember(victim v1.Machine, fault memberFault) {
	s.t.Helper()
	var etcd int
	var all []string
	await.Nil(s.t, func() error {
		all = nil
		for name, pid := range s.processes() {
			if strings.HasPrefix(name, victim.Name+"/") {
				all = append(all, fmt.Sprint(pid))
			}
			if name == victim.Name+"/"+nodeconfig.Etcd {
				etcd = pid
			}
		}
		if etcd == 0 {
			return fmt.Errorf("the etcd of %s is not healthy", victim.Name)
		}
		return nil
	})
	s.on(victim, fmt.Sprintf("etcd=%d all='%s'\n%s", etcd, strings.Join(all, " "), fault.script))
}

// refusesConnections reports whether a machine's API server has stopped listening, which has ended its watches.
func (s *site) refusesConnections(m v1.Machine) bool {
	cmd, err := s.host(m).Command(s.t.Context(), "cat", "/proc/net/tcp", "/proc/net/tcp6")
	if err != nil {
		return false
	}
	sockets, _ := cmd.Output()
	// 0A is the state of a socket that listens.
	listens := func(line string) bool {
		fields := strings.Fields(line)
		return len(fields) > 3 && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", 6443)) && fields[3] == "0A"
	}
	return len(sockets) > 0 && !slices.ContainsFunc(strings.Split(string(sockets), "\n"), listens)
}

// surviveBrokenMember breaks the member that the worker uses, and checks that the cluster stays available and replaces it.
func (s *site) surviveBrokenMember(fault memberFault) {
	t := s.t
	worker := s.machines("dev-w")[0]
	victim, survivors := s.busiestMember(worker)
	verifyServing, verifyWrites := s.keepServing(survivors[0].Name), s.keepWriting()
	watched := []string{worker.Name, survivors[0].Name}
	if !fault.deletesNode {
		watched = append(watched, survivors[1].Name)
	}
	nodes := s.readinessOf(watched)

	s.step("the other Nodes outlast their grace period", func() {
		if fault.deletesNode {
			s.kubectl("delete", "node", survivors[1].Name)
		}
		s.breakMember(victim, fault)
		broken, stopped := time.Now(), fault.stopsAgent
		slowly(t, func() error {
			stopped = stopped || s.refusesConnections(victim)
			if err := s.stayedReady(nodes); err != nil {
				return err
			}
			return s.heartbeatsAfter(nodes, broken.Add(nodeGracePeriod))
		})
		if !stopped {
			t.Errorf("the API server of %s still holds the watches of pods", victim.Name)
		}
	})
	s.step("the member is replaced", func() {
		slowly(t, func() error {
			if err := s.stayedReady(nodes); err != nil {
				return err
			}
			if now := names(s.machines(controlPlaneGroup)); slices.Contains(now, victim.Name) {
				return fmt.Errorf("%s is still among %v: %s", victim.Name, now, s.status().Message)
			}
			return nil
		})
		s.awaitReplaced(controlPlaneGroup, 3, []string{victim.Name})
		s.awaitReady()
	})
	s.must(s.stayedReady(nodes))
	verifyServing()
	verifyWrites()
	now := names(s.machines(""))
	for _, kept := range append(names(survivors), worker.Name) {
		if !slices.Contains(now, kept) {
			t.Errorf("%s has been replaced too", kept)
		}
	}
}

func TestAMemberThatLosesItsDataTakesNoOtherNodeDownAndIsReplaced(t *testing.T) {
	s := newSite(t)
	s.upWithThreeMembers()
	s.surviveBrokenMember(dataDeleted)
}

func TestAMemberThatIsCorruptOrHungTakesNoOtherNodeDownAndIsReplaced(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.upWithThreeMembers()
	survive := func(name string, fault memberFault) {
		s.scenario(name, func() {
			s.surviveBrokenMember(fault)
			s.slipway("check", "dev")
			// The next scenario needs a client with a new log, on a member that it does not break.
			s.kubectl("delete", "pod", "client", "web")
		})
	}
	survive("corrupt", dataCorrupt)
	survive("etcd hung", etcdHung)
	survive("host hung", hostHung)
}
