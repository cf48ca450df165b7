package native

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

type nodeTrait func(*node)

// stackedMember returns a healthy machine with etcd and the control plane, changed by the traits.
func stackedMember(name string, traits ...nodeTrait) *node {
	n := &node{
		nodeState: &nodeState{Name: name, Roles: []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}, Shape: "shape", Synced: true, EtcdVoted: true},
		status:    &agentapi.Status{Applied: true, NodeConfigHash: "plan"},
		etcd:      &agentapi.EtcdStatus{Healthy: true},
	}
	for _, process := range []string{nodeconfig.Etcd, nodeconfig.APIServer, nodeconfig.Scheduler} {
		n.status.Processes = append(n.status.Processes, agentapi.ProcessStatus{Name: process, PID: 1, Healthy: true})
	}
	for _, apply := range traits {
		apply(n)
	}
	return n
}

func processesDown(names ...string) nodeTrait {
	return func(n *node) {
		for i, process := range n.status.Processes {
			if slices.Contains(names, process.Name) {
				n.status.Processes[i].Healthy, n.status.Processes[i].Problem = false, "it is down"
			}
		}
	}
}

func isDrained(n *node)  { n.member.Leaving, n.member.Drained = true, true }
func isJoining(n *node)  { n.Shape, n.Synced, n.EtcdVoted = "", false, false }
func isUnsynced(n *node) { n.Synced = false }
func isRetired(n *node)  { n.status.Processes = n.status.Processes[:1] }
func hasAlarm(n *node)   { n.etcd.Alarms = []string{"NOSPACE"} }

func hasDeadEtcd(n *node) {
	n.etcd = nil
	processesDown(nodeconfig.Etcd, nodeconfig.APIServer)(n)
}

func TestWhichDeletedMachinesMayStop(t *testing.T) {
	m := stackedMember
	for want, all := range map[string][]*node{
		"a":   {m("a", isDrained), m("b", isDrained), m("c", isDrained)},
		"":    {m("b", isDrained), m("c", isDrained), m("new", isJoining)},
		"b c": {m("b", isDrained), m("c", isDrained), m("new")},
		"f":   {m("d", isDrained), m("e", isDrained), m("f", isDrained, hasDeadEtcd)},
		"h":   {m("g", isDrained), m("h", isDrained, hasDeadEtcd), m("behind", isUnsynced)},
		"j":   {m("i", isDrained), m("j", isDrained, isRetired), m("k", isDrained)},
	} {
		var free []string
		for _, n := range all {
			if n.leaving() && !stillNeeded(n, all).exists() {
				free = append(free, n.Name)
			}
		}
		if got := strings.Join(free, " "); got != want {
			t.Errorf("%q may stop, want %q", got, want)
		}
	}
}

func TestNoMemberRestartsBesideAVoterThatIsDownOrAboutToRestart(t *testing.T) {
	m := stackedMember
	getsANewPlan := func(n *node) { n.plan = &nodeconfig.Config{} }
	for name, c := range map[string]struct {
		other  *node
		seat   quorum.Seat
		blocks bool
	}{
		"a healthy new voter":           {m("b", isJoining), quorum.Voter, false},
		"a dead new voter":              {m("b", isJoining, hasDeadEtcd), quorum.Voter, true},
		"a new voter with a new plan":   {m("b", isJoining, getsANewPlan), quorum.Voter, true},
		"a dead learner":                {m("b", isJoining, hasDeadEtcd), quorum.Learner, false},
		"a dead voter that is leaving":  {m("b", isDrained, hasDeadEtcd), quorum.Voter, true},
		"one that has left etcd by now": {m("b", isDrained, hasDeadEtcd), quorum.Outside, false},
	} {
		all := &cluster{nodes: []*node{m("a"), c.other}, etcd: &etcdView{members: []quorum.Member{{Name: "b", Seat: c.seat}}}}
		if blocks := all.inTheWayOf(all.nodes[0]) != nil; blocks != c.blocks {
			t.Errorf("%s: blocks is %t", name, blocks)
		}
	}
}

func TestAMachineHasFailedOnlyIfAReplacementWouldWork(t *testing.T) {
	m, noScheduler := stackedMember, processesDown(nodeconfig.Scheduler)
	for name, c := range map[string]struct {
		core   []*node
		failed bool
	}{
		"healthy":                    {[]*node{m("a"), m("b")}, false},
		"its etcd is down":           {[]*node{m("a", hasDeadEtcd), m("b")}, true},
		"etcd has no quorum":         {[]*node{m("a", hasDeadEtcd), m("b", hasDeadEtcd)}, false},
		"its scheduler is down":      {[]*node{m("a", noScheduler), m("b")}, true},
		"every scheduler is down":    {[]*node{m("a", noScheduler), m("b", noScheduler)}, false},
		"etcd has an alarm":          {[]*node{m("a", hasAlarm, processesDown(nodeconfig.APIServer)), m("b", hasAlarm)}, false},
		"it is still starting":       {[]*node{m("a", isJoining, hasDeadEtcd), m("b")}, false},
		"it never finishes starting": {[]*node{m("a", isJoining, hasDeadEtcd, func(n *node) { n.SentAt = time.Now().Add(-time.Hour) }), m("b")}, true},
		"root has put it on a hold":  {[]*node{m("a", hasDeadEtcd, func(n *node) { n.status.Held = true }), m("b")}, false},
	} {
		if got := failsAlone(c.core[0], c.core, time.Now()); got != c.failed {
			t.Errorf("%s: failed is %t", name, got)
		}
	}
}

func TestARestoreGivesUpOnlyOnASilentMachineWithoutAnOnlyCopy(t *testing.T) {
	m, isSilent := stackedMember, func(n *node) { n.status, n.etcd = nil, nil }
	for name, c := range map[string]struct {
		stage   stage
		subject *node
		failed  bool
	}{
		"it is silent":                      {wiping, m("a", isSilent), true},
		"it has the only copy":              {wiping, m("a", isSilent, func(n *node) { n.OnlyCopy = "before-restore" }), false},
		"its etcd is dead before the wipe":  {gathering, m("a", hasDeadEtcd), false},
		"its etcd is dead after the wiping": {starting, m("a", hasDeadEtcd), true},
	} {
		all := &cluster{engine: &engine{}, nodes: []*node{c.subject, m("b"), m("c")}, state: &state{Restore: &restore{Stage: c.stage}}}
		if got := all.failed(t.Context(), c.subject); got != c.failed {
			t.Errorf("%s: failed is %t", name, got)
		}
	}
}

func TestAPlanIsBlamedOnlyForWhatItMayHaveBroken(t *testing.T) {
	withEtcdFlag := func(flag string) *nodeconfig.Config {
		return &nodeconfig.Config{NodeConfig: agentapi.NodeConfig{Processes: []agentapi.Process{{Name: nodeconfig.Etcd, Command: []string{"etcd", flag}}}}}
	}
	noScheduler, well := processesDown(nodeconfig.Scheduler), func(*node) {}
	for name, c := range map[string]struct {
		before, after nodeTrait
		flag, process string
		blamed        bool
	}{
		"etcd dies of a new flag":         {well, hasDeadEtcd, "--new", nodeconfig.Etcd, true},
		"etcd dies and was not restarted": {well, hasDeadEtcd, "--old", nodeconfig.APIServer, false},
		"etcd was dead before":            {hasDeadEtcd, hasDeadEtcd, "--new", nodeconfig.Etcd, false},
		"the scheduler dies":              {well, noScheduler, "--old", nodeconfig.Scheduler, true},
		"the scheduler was dead before":   {noScheduler, noScheduler, "--old", nodeconfig.Scheduler, false},
		"etcd dies beside that scheduler": {noScheduler, hasDeadEtcd, "--new", nodeconfig.Etcd, true},
	} {
		n := stackedMember("a", c.before)
		n.Definitions, n.plan = withEtcdFlag("--old").Definitions(), withEtcdFlag(c.flag)
		n.noteWhatIsDown()
		c.after(n)
		n.fail(harm{&drivers.ProcessError{Err: errors.New("it is down"), Process: c.process}})
		if got := n.harmedByPlan(); got != c.blamed {
			t.Errorf("%s: blamed is %t", name, got)
		}
	}
}

func TestAKubeletWithoutItsNodeIsRestartedOnceAMinuteAtMost(t *testing.T) {
	start := time.Now()
	for registeredBefore, want := range map[bool][]bool{true: {true, false, true, false}, false: {false, false, true, false}} {
		var state repairState
		var got []bool
		for _, after := range []time.Duration{0, 30 * time.Second, time.Minute, 90 * time.Second} {
			got = append(got, state.awaitNode(start.Add(after), registeredBefore))
		}
		if !slices.Equal(got, want) {
			t.Errorf("registered before: %t; restarts: %v, want %v", registeredBefore, got, want)
		}
	}
}
