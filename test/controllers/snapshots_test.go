package controllers

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func controlPlaneOf(replicas int, instanceType string) string {
	return fmt.Sprintf("controlPlane: {replicas: %d, machine: {driver: simulated, config: {instanceType: %s}}}\n", replicas, instanceType)
}

// storedSnapshots maps the name of each of cluster a's snapshots that starts with a prefix to the machines that have it.
func (e *env) storedSnapshots(prefix string) map[string][]string {
	stored := map[string][]string{}
	for _, m := range e.Instances() {
		e.Must(e.World.View(m.Cluster, func(*simulation.Cluster) error {
			for name := range m.Snapshots {
				if m.Cluster.Name == "a" && strings.HasPrefix(name, prefix) {
					stored[name] = append(stored[name], m.Ref.Name)
				}
			}
			return nil
		}))
	}
	return stored
}

// awaitCopies waits until the given number of snapshots have a prefix, each with copies on the given number of machines.
func (e *env) awaitCopies(prefix string, snapshots, copies int) (names []string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		stored := e.storedSnapshots(prefix)
		names = slices.Sorted(maps.Keys(stored))
		if len(names) != snapshots || slices.ContainsFunc(names, func(name string) bool { return len(stored[name]) != copies }) {
			return fmt.Errorf("want %d snapshots on %d machines each, and have %v", snapshots, copies, stored)
		}
		return nil
	})
	return names
}

// onMachines changes the named simulated machines of cluster a, or all of them if none is named.
func (e *env) onMachines(change func(*simulation.Machine), names ...string) {
	e.Simulate("a", func(c *simulation.Cluster) {
		for _, m := range c.Machines {
			if len(names) == 0 || slices.Contains(names, m.Ref.Name) {
				change(m)
			}
		}
	})
}

// scheduledPrefix is the prefix of the names of cluster a's scheduled snapshots. The rest of the year follows it.
const scheduledPrefix = "a-2"

func TestADefaultClusterKeepsFiveSnapshotsTwelveHoursApart(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(3, "small"))
	e.Advance(11 * time.Hour)
	e.Restart()
	if stored := e.storedSnapshots(""); len(stored) > 0 || e.Cluster("a").Status.LastSnapshot != nil {
		t.Fatalf("there is a snapshot after 11 hours: %v", stored)
	}
	e.Advance(time.Hour + time.Minute)
	first := e.awaitCopies(scheduledPrefix, 1, 3)[0]
	for run := 2; run <= 5; run++ {
		e.Advance(12 * time.Hour)
		e.awaitCopies(scheduledPrefix, run, 3)
	}
	e.Advance(12 * time.Hour)
	await.Nil(t, func() error {
		last := e.Cluster("a").Status.LastSnapshot
		if holders := e.storedSnapshots(first); len(holders) > 0 || last == nil || e.Now().Sub(last.Time) > time.Hour {
			return fmt.Errorf("the oldest is still on %v, or the last was at %v", holders, last)
		}
		return nil
	})
	kept := e.awaitCopies(scheduledPrefix, 5, 3)
	e.says(0, "get clusters -o wide", "LAST SNAPSHOT")

	e.change(controlPlaneOf(3, "small") + "snapshots: {disabled: true}")
	e.Advance(48 * time.Hour)
	if now := e.awaitCopies(scheduledPrefix, 5, 3); !slices.Equal(now, kept) || len(e.log()) > 0 {
		t.Errorf("with the schedule disabled, %v became %v, or a process restarted", kept, now)
	}
}

func TestReplacingMachinesDoesNotPostponeTheSchedule(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.Advance(8 * time.Hour)
	old := e.Names("a-")
	e.Apply("Cluster", "a", controlPlaneOf(1, "large"))
	e.awaitReplaced("a-", 1, old...)
	e.Advance(5 * time.Hour)
	e.awaitCopies(scheduledPrefix, 1, 1)
}

func TestSnapshotsOutliveTheMachinesThatTookThem(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]struct {
		from, to string
		prefix   string
		members  int
	}{
		"one is replaced":    {controlPlaneOf(1, "small"), controlPlaneOf(1, "large"), "a-control-plane", 1},
		"three are replaced": {controlPlaneOf(3, "small"), controlPlaneOf(3, "large"), "a-control-plane", 3},
		"etcd moves out":     {controlPlaneOf(1, "small"), controlPlaneOf(1, "small") + "etcd: {replicas: 1, machine: {driver: simulated}}", "a-etcd", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := setUp(t, change.from)
			e.Advance(13 * time.Hour)
			e.says(0, "snapshot create a keep")
			old := e.Names("a-")
			scheduled := e.awaitCopies(scheduledPrefix, 1, len(old))[0]
			e.Apply("Cluster", "a", change.to)
			e.awaitReplaced(change.prefix, change.members, old...)
			e.awaitReplaced("a-control-plane", len(old), old...)
			e.awaitCopies("keep", 1, change.members)
			e.awaitCopies(scheduled, 1, change.members)
			e.says(0, "snapshot restore a keep --yes")
		})
	}
}

func TestAScaleDownWaitsForAHandOverThatCannotBeDone(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(3, "small"))
	names := e.Names("a-")
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = true }, names[1:]...)
	e.says(0, "snapshot create a keep")
	e.Await("a", v1.ClusterReady, "the snapshot keep cannot be copied to machine")
	e.Patch("Machine", names[0], "metadata: {annotations: {"+v1.AnnotationDeleteMachine+": 'true'}}")
	e.Apply("Cluster", "a", controlPlaneOf(1, "small"))
	e.awaitCondition(names[0], v1.ConditionTerminable, "the only copy of the snapshot keep", "MiB free", "`slipway snapshot delete a keep -n "+e.Namespace+"`")
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = false })
	e.awaitReplaced("a-", 1, names[0])
	e.awaitCopies("keep", 1, 1)
}

func TestADeadMemberIsRepairedAlthoughItHasTheLastCopy(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(3, "small"))
	names := e.Names("a-")
	e.says(0, "snapshot create a shared")
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = true }, names[1:]...)
	e.says(0, "snapshot create a lonely")
	e.Advance(11 * time.Minute)
	e.stop(names[0])
	e.Delete("Machine", names[0])
	e.awaitReplaced("a-", 3, names[0])
	e.AwaitEvent("SnapshotLost: the snapshot lonely is lost: its last copy was on machine " + names[0])
	e.awaitCopies("shared", 1, 3)
}

func TestAFailedHandOverDoesNotHoldAMemberWhoseEtcdIsDown(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(3, "small"))
	names := e.Names("a-")
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = true }, names[1:]...)
	e.says(0, "snapshot create a lonely")
	e.onMachines(func(m *simulation.Machine) { m.Crashes = "--listen-peer-urls" }, names[0])
	e.Delete("Machine", names[0])
	e.awaitReplaced("a-", 3, names[0])
}

func TestARestoreHandsOverTheSnapshotsOfAMachineThatLeaves(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(3, "small"))
	names := e.Names("a-")
	e.says(0, "snapshot create a first")
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = true }, names[1:]...)
	e.says(0, "snapshot create a lonely")
	// With every disk full, the restore waits before it stops anything.
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = true })
	e.Apply("Operation", "back", "{clusterName: a, type: Restore, snapshot: first}")
	e.Await("a", v1.ClusterUpdating, "the restore (machines)")
	e.Delete("Machine", names[0])
	e.Settle()
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = false })
	e.awaitReplaced("a-", 3, names[0])
	e.awaitCopies("lonely", 1, 3)
}

func TestEachRestoreKeepsASnapshotOfWhatItReplaces(t *testing.T) {
	t.Parallel()
	for name, oldAgent := range map[string]bool{"present agent": false, "agent of an earlier release": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := setUp(t, spec(1, "replicas: 1, machine: {driver: simulated}"))
			e.onMachines(func(m *simulation.Machine) { m.OldAgent = oldAgent })
			e.says(0, "snapshot create a first")
			e.Simulate("a", func(c *simulation.Cluster) { c.SecretsKey = "key1" })
			e.says(0, "snapshot restore a first --yes")
			before := e.awaitCopies("a-before-restore-", 1, 1)[0]
			e.AwaitEvent("the data from before the restore is in the snapshot " + before)
			e.says(0, "snapshot restore a first --yes")
			e.awaitCopies("a-before-restore-", 2, 1)

			var database bytes.Buffer
			content, _ := e.snapshotFile("a", before)
			read, err := snapshot.Open(bytes.NewReader(content))
			e.Must(err)
			if e.Must(read.Extract(&database)); !strings.Contains(database.String(), `"secretsKey":"key1"`) {
				t.Error("the snapshot lacks what was written before the restore")
			}
		})
	}
}

func TestARestoreContinuesWhenEtcdCannotTakeASnapshot(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.says(0, "snapshot create a first")
	e.onMachines(func(m *simulation.Machine) { m.Crashes = "--listen-peer-urls" })
	e.Apply("Operation", "back", "{clusterName: a, type: Restore, snapshot: first}")
	e.AwaitEvent("SnapshotSkipped: the restore goes on without a snapshot of the present data, because no etcd member answers")
	await.Nil(t, func() error {
		if e.foundings() < 2 {
			return errors.New("the data is not replaced")
		}
		return nil
	})
}

func TestSnapshotNamesDoNotCollide(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.Apply("Cluster", "b", controlPlaneOf(1, "small"))
	for range 3 {
		e.says(0, "snapshot create a --wait=false")
	}
	e.awaitCopies("a-", 3, 1)

	e.says(0, "snapshot create a keep")
	e.says(0, "snapshot create b keep", "keep")
	e.says(1, "snapshot create b keep", "exists")
	e.says(0, "snapshot list b", "\nkeep ")
	// A deleted resource is recreated, although another resource has its snapshot's name.
	qualified := snapshot.ResourceName("b", "keep")
	e.Delete("EtcdSnapshot", qualified)
	await.Nil(t, func() error {
		_, err := e.API.EtcdSnapshots(e.Namespace).Get(t.Context(), qualified, metav1.GetOptions{})
		return err
	})
	e.says(0, "snapshot restore b keep --yes")
	e.says(0, "snapshot delete b keep --yes")
	ofA, _ := e.snapshotFile("a", "keep")
	if ofB, _ := e.snapshotFile("b", "keep"); ofA == nil || ofB != nil {
		t.Errorf("after deleting b's, a has %d bytes and b has %d", len(ofA), len(ofB))
	}
}

func TestDisabledIsRejectedTogetherWithFieldsThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	e := &env{Env: testenv.New(t, nil)}
	for field, value := range map[string]string{"schedule": "'@every 1h'", "retention": "3"} {
		e.Apply("Cluster", "a", controlPlaneOf(1, "small")+"snapshots: {disabled: true, "+field+": "+value+"}")
		e.Await("a", v1.ClusterFailed, "spec.snapshots."+field+": would be ignored")
	}
}

func TestARestoreSavesTheDataOfAMemberThatIsLeaving(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.says(0, "snapshot create a first")
	leaver := e.Names("a-")[0]
	e.fault("start etcd", errors.New("not yet"))
	e.Delete("Machine", leaver)
	await.Nil(t, func() error {
		if e.called("start etcd") < 2 {
			return errors.New("the replacement has not been sent its node config")
		}
		return nil
	})
	e.says(0, "snapshot restore a first --yes --wait=false")
	e.AwaitEvent("the data from before the restore is in the snapshot")
	e.fault("start etcd", nil)
	e.Advance(time.Minute)
	e.awaitReplaced("a-", 1, leaver)
	e.awaitCopies("a-before-restore-", 1, 1)
}

func TestAnAgentThatCannotCheckForRoomGetsNoScheduleOnAFullDisk(t *testing.T) {
	t.Parallel()
	e := setUp(t, controlPlaneOf(1, "small"))
	e.onMachines(func(m *simulation.Machine) { m.OldAgent, m.DiskFull = true, true })
	e.Advance(11 * time.Minute)
	e.Await("a", v1.ClusterReady, "too little free space")
	e.Advance(13 * time.Hour)
	e.awaitCopies(scheduledPrefix, 0, 0)
	e.onMachines(func(m *simulation.Machine) { m.DiskFull = false })
	e.Advance(11 * time.Minute)
	e.awaitCopies(scheduledPrefix, 1, 1)
}
