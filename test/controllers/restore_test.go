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

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
)

func (e *env) nodes() (names []string) {
	e.Simulate("a", func(c *simulation.Cluster) { names = slices.Sorted(maps.Keys(c.Nodes)) })
	return names
}

func (e *env) foundings() (count uint64) {
	e.Simulate("a", func(c *simulation.Cluster) { count = c.Etcd.Foundings })
	return count
}

// snapshotFile returns a snapshot's content and the machine that has it.
func (e *env) snapshotFile(cluster, name string) (content []byte, machine string) {
	e.Simulate(cluster, func(c *simulation.Cluster) {
		for _, m := range c.Machines {
			if m.Snapshots[name] != nil {
				content, machine = m.Snapshots[name], m.Ref.Name
			}
		}
	})
	return content, machine
}

func TestARestoreKeepsTheNodesThatExistAndDropsTheRest(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.says(0, "snapshot create a first")
	gone := e.Names("a-w")[0]
	e.Delete("Machine", gone)
	e.awaitReplaced("a-w", 2, gone)
	// The snapshot's Secrets are encrypted with a key that the cluster then drops.
	e.says(0, "rotate-certs a --yes --encryption-key")
	names := e.Names("a-")
	e.says(0, "snapshot restore --yes a first --wait=false")
	await.Nil(t, func() error {
		if e.Restart(); e.foundings() < 2 {
			return errors.New("the data is not replaced")
		}
		return nil
	})
	e.Restart()
	e.Await("a", v1.ClusterReady, "")
	if e.wantUntouched("a-", names); !slices.Equal(e.nodes(), names) || e.foundings() != 2 {
		t.Errorf("the Nodes are %v, want %v; etcd was founded %d times, want 2", e.nodes(), names, e.foundings())
	}
	e.says(0, "get operations", "Restore   Succeeded")
	e.says(0, "snapshot delete --yes a first")
	if content, _ := e.snapshotFile("a", "first"); content != nil || strings.Contains(e.slipway("snapshot", "list", "a"), "first") {
		t.Error("the snapshot is still there")
	}
}

func TestARestoreAfterTheQuorumIsLost(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.says(0, "snapshot create a first")
	_, keeper := e.snapshotFile("a", "first")
	lost, workers := slices.DeleteFunc(e.Names("a-control-plane"), func(name string) bool { return name == keeper }), e.Names("a-w")
	e.Simulate("a", func(c *simulation.Cluster) {
		maps.DeleteFunc(c.Machines, func(_ string, m *simulation.Machine) bool { return slices.Contains(lost, m.Ref.Name) })
	})
	e.Advance(time.Hour)
	e.says(0, "snapshot restore --yes a first")
	e.awaitReplaced("a-control-plane", 3, lost...)
	e.wantUntouched("a-w", workers)
}

func TestACanceledRestoreNeverRuns(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.says(0, "snapshot create a first")
	_, keeper := e.snapshotFile("a", "first")
	off := slices.DeleteFunc(e.Names("a-control-plane"), func(name string) bool { return name == keeper })[0]
	e.stop(off)
	e.Apply("Operation", "back", "{clusterName: a, type: Restore, snapshot: first}")
	e.Await("a", v1.ClusterUpdating, off+" to answer")
	e.Delete("Operation", "back")
	e.Settle()
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(off).Stopped = false })
	if e.Await("a", v1.ClusterReady, ""); e.foundings() != 1 {
		t.Error("the cluster was restored")
	}
}

func TestAManualRestoreWipesNoMembersThatCouldHaveAQuorum(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.says(0, "snapshot create a first")
	_, keeper := e.snapshotFile("a", "first")
	others := slices.DeleteFunc(e.Names("a-control-plane"), func(name string) bool { return name == keeper })
	m := e.machine(keeper)
	_, err := e.World.Agent(driverargs.Machine(m, nil)).Reset(t.Context(), agentapi.Reset{
		ID: agentapi.LocalRestore + "x", Wipe: true, Snapshot: "first", Name: keeper, PeerURL: nodeconfig.PeerURL(m.Status.Addresses[0].Address),
	})
	e.Must(err)
	e.Advance(11 * time.Minute)
	e.Await("a", v1.ClusterUpdating, "to be deleted, since "+keeper+" was restored by hand")
	e.Delete("Machine", others[0])
	e.awaitReplaced("a-control-plane", 3, others[0])
}

func TestASnapshotHoldsTheAppliedSpecAndNoOther(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.change(spec(1, "replicas: 3, machine: {driver: simulated}") + "approval: Manual")
	e.Apply("Cluster", "a", spec(1, "replicas: 1, machine: {driver: simulated}")+"approval: Manual")
	e.Await("a", v1.ClusterUpdating, "slipway approve")
	e.Advance(time.Hour)
	e.says(0, "snapshot create a first")
	content, _ := e.snapshotFile("a", "first")
	read, err := snapshot.Verify(bytes.NewReader(content))
	e.Must(err)
	key := e.State("a").Applied.Config.Snapshots.Key
	sealed, err := snapshot.Unseal[struct{ Recovery drivers.Recovery }](key, read.Sealed)
	if e.Must(err); *sealed.Recovery.Spec.Pools[0].Replicas != 3 || bytes.Contains(content, []byte("PRIVATE KEY")) {
		t.Errorf("it holds %+v, or a key in the clear", sealed.Recovery.Spec)
	}
}

func TestABadSnapshotIsRefusedBeforeAnythingStops(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Apply("Cluster", "b", spec(1, twoWorkers))
	e.says(0, "snapshot create a own")
	e.says(0, "snapshot create b other")
	own, keeper := e.snapshotFile("a", "own")
	other, _ := e.snapshotFile("b", "other")
	flipped := bytes.Replace(own, []byte(`"nodes"`), []byte(`"modes"`), 1)
	e.Simulate("a", func(c *simulation.Cluster) {
		maps.Copy(c.Machine(keeper).Snapshots, map[string][]byte{"short": own[:len(own)-2000], "flipped": flipped, "foreign": other})
	})
	for name, cause := range map[string]string{"short": "truncated or damaged", "flipped": "truncated or damaged",
		"foreign": "belongs to another cluster, b", "none": "no machine that answers has it"} {
		e.says(1, "snapshot restore --yes a "+name, cause, "nothing was stopped")
	}
	e.Simulate("a", func(c *simulation.Cluster) {
		if c.Machine(keeper).Halted != "" {
			t.Error("the control plane was stopped")
		}
	})
	e.Await("a", v1.ClusterReady, "")
}

func TestCertificatesAreRenewedBeforeAndAfterTheyExpire(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	names := e.Names("a-")
	awaitRenewed := func() {
		t.Helper()
		await.Nil(t, func() error {
			if s := e.Cluster("a").Status; s.Phase != v1.ClusterReady || s.CertificatesExpire.Sub(e.Now()) < pki.Lifetime-time.Hour {
				return fmt.Errorf("%s (%s), with certificates that end at %s", s.Phase, s.Message, s.CertificatesExpire)
			}
			return nil
		})
	}
	awaitRenewed()
	if e.Advance(pki.Lifetime / 2); len(e.log()) > 0 {
		t.Fatal("something has restarted half-way through the certificates' life")
	}
	e.Advance(pki.Lifetime / 4)
	awaitRenewed()
	e.Advance(2 * pki.Lifetime)
	awaitRenewed()
	e.wantUntouched("a-", names)
}

func TestTheCAsOfASingleAPIServerAreNotRotatedUnderAnOldAgent(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.useOldAgents()
	authority := e.Cluster("a").Status.CACert
	e.says(1, "rotate-certs a --yes --ca", "slipway upgrade a --refresh")
	if e.Await("a", v1.ClusterReady, "").Status.CACert != authority {
		t.Error("the rotation has started")
	}
	e.says(0, "rotate-certs a --yes --encryption-key")
}

func TestARotationPausesAfterTheRequestedPhase(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	authorities := func() []string {
		return strings.SplitAfter(strings.TrimSpace(e.Cluster("a").Status.CACert), "-----END CERTIFICATE-----")
	}
	old := strings.TrimSpace(authorities()[0])
	e.says(1, "rotate-certs a --continue", "no unfinished rotation")
	e.says(0, "rotate-certs a --yes --ca --hold-after trust", "held")
	e.Restart()
	// Other changes wait for it.
	e.Apply("Cluster", "a", spec(3, twoWorkers)+"components: {scheduler: {args: {v: '3'}}}")
	e.log()
	if e.Settle(); len(e.log()) > 0 || len(authorities()) != 3 || authorities()[0] != old {
		t.Fatalf("want it held, with the old authority in use and another trusted: %v", authorities())
	}
	e.says(0, "rotate-certs a --continue --hold-after Reissue", "held")
	if e.Settle(); strings.TrimSpace(authorities()[1]) != old {
		t.Fatal("want the new authority in use, and the old still trusted")
	}
	e.says(0, "rotate-certs a --continue --wait=false")
	e.Await("a", v1.ClusterUpdating, "pods to read their new tokens")
	e.Advance(2 * time.Minute)
	if strings.Contains(e.Await("a", v1.ClusterReady, "").Status.CACert, old) {
		t.Error("the old authority is still trusted")
	}
}

func TestACorrectedSpecGetsThroughToARestoreThatFails(t *testing.T) {
	t.Parallel()
	const flag = "components: {apiServer: {args: {max-requests-inflight: '7'}}}"
	e := setUp(t, spec(1, loneWorker)+flag)
	e.says(0, "snapshot create a first")
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Machine(e.Names("a-control-plane")[0]).Crashes = "--max-requests-inflight=7"
	})
	e.Apply("Operation", "back", "{clusterName: a, type: Restore, snapshot: first}")
	e.Await("a", v1.ClusterUpdating, "kube-apiserver is crash-looping")

	e.Apply("Cluster", "a", spec(1, loneWorker))
	e.Await("a", v1.ClusterReady, "")
	e.says(0, "get operations", "Restore   Succeeded")
}
