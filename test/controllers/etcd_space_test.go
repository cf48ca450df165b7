package controllers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

const etcdQuota = 1000 << 20

func withEtcdQuota(bytes int64, more string) string {
	return spec(3, twoWorkers) + fmt.Sprintf("components: {etcd: {args: {quota-backend-bytes: '%d'}}, %s}\n", bytes, more)
}

func (e *env) etcdSpace() (space simulation.EtcdSpace) {
	e.Simulate("a", func(c *simulation.Cluster) { space = c.EtcdSpace })
	return space
}

// awaitEtcdWait waits until the cluster's first wait has the given reason and needs attention.
func (e *env) awaitEtcdWait(reason string) (wait v1.Wait) {
	e.T.Helper()
	e.Advance(time.Minute)
	await.Nil(e.T, func() error {
		waits := e.Cluster("a").Status.Waits
		if len(waits) == 0 || waits[0].Reason != reason || !waits[0].NeedsAttention {
			return fmt.Errorf("want %s first: %+v", reason, waits)
		}
		wait = waits[0]
		return nil
	})
	return wait
}

func (e *env) useOldAgents() {
	names := e.Names("a-")
	e.Simulate("a", func(c *simulation.Cluster) {
		for _, name := range names {
			c.Machine(name).OldAgent = true
		}
	})
}

func TestAHigherQuotaIsAppliedDuringTheAlarmAndClearsIt(t *testing.T) {
	for _, agents := range []string{"current agents", "old agents"} {
		t.Run(agents, func(t *testing.T) {
			t.Parallel()
			e := setUp(t, withEtcdQuota(etcdQuota, ""))
			members := e.Names("a-control")
			if agents == "old agents" {
				e.useOldAgents()
			}
			e.Simulate("a", func(c *simulation.Cluster) {
				c.WriteToEtcd(etcdQuota)
				c.EtcdSpace.Starved = members[1:]
			})
			wait := e.awaitEtcdWait("EtcdNoSpace")
			if !strings.Contains(wait.Command, fmt.Sprint(2*etcdQuota)) || strings.Contains(wait.Remedy, "too old") != (agents == "old agents") {
				t.Errorf("%+v", wait)
			}
			e.Advance(time.Hour)
			e.wantUntouched("a-control", members)

			e.change(withEtcdQuota(2*etcdQuota, ""))
			if space := e.etcdSpace(); space.NoSpace {
				t.Errorf("the alarm stands: %+v", space)
			}
		})
	}
}

func TestAFlagThatBreaksAPIServersIsRolledBackEvenDuringTheAlarm(t *testing.T) {
	t.Parallel()
	e := setUp(t, withEtcdQuota(etcdQuota, ""))
	e.Simulate("a", func(c *simulation.Cluster) { c.WriteToEtcd(etcdQuota) })
	e.awaitEtcdWait("EtcdNoSpace")
	e.Apply("Cluster", "a", withEtcdQuota(2*etcdQuota, "apiServer: {args: {"+simulation.CrashFlag+": 'yes'}}"))
	e.Await("a", v1.ClusterFailed, "kube-apiserver")
	e.Settle()
	if restarted := slices.DeleteFunc(e.Instances(), func(m simulation.Machine) bool { return m.Restarts == 0 }); len(restarted) != 1 {
		t.Errorf("%d machines were restarted", len(restarted))
	}
	e.change(withEtcdQuota(2*etcdQuota, ""))
}

func TestDeletingObjectsClearsTheAlarm(t *testing.T) {
	t.Parallel()
	e := setUp(t, withEtcdQuota(etcdQuota, ""))
	e.Simulate("a", func(c *simulation.Cluster) { c.WriteToEtcd(etcdQuota) })
	e.awaitEtcdWait("EtcdNoSpace")
	e.Simulate("a", func(c *simulation.Cluster) { c.DeleteFromEtcd(etcdQuota / 2) })
	e.Advance(time.Minute)
	e.Await("a", v1.ClusterReady, "")
	e.AwaitEvent("EtcdAlarmDisarmed")
}

func TestANearlyFullEtcdIsReportedAndFreeSpaceIsReclaimedFollowersFirst(t *testing.T) {
	t.Parallel()
	e := setUp(t, withEtcdQuota(etcdQuota, ""))
	e.Simulate("a", func(c *simulation.Cluster) { c.WriteToEtcd(etcdQuota * 0.85) })
	e.awaitEtcdWait("EtcdNearQuota")
	status := e.Cluster("a").Status
	if status.Phase != v1.ClusterReady {
		t.Errorf("a warning has made the cluster %s", status.Phase)
	}
	leader := status.Members[slices.IndexFunc(status.Members, func(m v1.MemberStatus) bool { return m.Etcd == v1.EtcdLeader })].Name

	e.Simulate("a", func(c *simulation.Cluster) {
		c.DeleteFromEtcd(etcdQuota / 2)
		c.CompactEtcd()
	})
	e.Advance(11 * time.Minute)
	await.Nil(t, func() error {
		order, waits := e.etcdSpace().Defragmented, e.Cluster("a").Status.Waits
		if len(order) != 3 || order[2] != leader || len(waits) > 0 {
			return fmt.Errorf("defragmented %v, of which %s leads; waits: %+v", order, leader, waits)
		}
		return nil
	})
}
