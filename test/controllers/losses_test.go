package controllers

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/s3server"
)

// history is a cluster that is edited at random, with a record of everything that must survive.
type history struct {
	*env
	random *rand.Rand
	bucket *s3server.Memory
	steps  []string
	// serial makes names unique.
	serial int

	// These fields define the spec. Every other setting has its default.
	controlPlane, coreType int
	pools                  map[string]poolShape
	hasAddon, hasBucket    bool
	protected              bool
	keySecret              string

	snapshots, keys []string

	mu sync.Mutex
	// fewest is the lowest number of workers that were in service during this step.
	fewest int
}

var preexisting = workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Namespace: "default", Name: "theirs"}

const dataAddon = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n" +
	"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db, namespace: shop}}\n---\n" +
	"{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs, namespace: default}}"

func (h *history) spec() string {
	text := controlPlaneOf(h.controlPlane, fmt.Sprint("k", h.coreType)) + fmt.Sprintf("deletionProtection: %t\npools: [", h.protected)
	// A worker takes a while to start, so that removing an old one too early is detected.
	for _, name := range slices.Sorted(maps.Keys(h.pools)) {
		text += fmt.Sprintf("{name: %s, replicas: %d, machine: {driver: simulated, config: {instanceType: k%d, delay: 1s}}},",
			name, h.pools[name].replicas, h.pools[name].kind)
	}
	text += "]\n"
	if h.hasAddon {
		text += fmt.Sprintf("addons: [{name: shop, manifest: %q}]\n", dataAddon)
	}
	if h.hasBucket {
		text += fmt.Sprintf("snapshots: {keySecret: %q, s3: %s}\n", h.keySecret, h.bucket.Spec("bucket"))
	}
	return text
}

func (h *history) wantedWorkers() (total int) {
	for _, pool := range h.pools {
		total += pool.replicas
	}
	return total
}

func (h *history) pick(names []string) string { return names[h.random.IntN(len(names))] }

func (h *history) fresh(prefix string) string {
	h.serial++
	return fmt.Sprint(prefix, h.serial)
}

// edit changes one thing in the spec.
func (h *history) edit() string {
	name := h.pick(slices.Sorted(maps.Keys(h.pools)))
	pool := h.pools[name]
	switch h.random.IntN(9) {
	case 0:
		h.controlPlane = 4 - h.controlPlane
		return "resize the control plane"
	case 1:
		h.coreType++
		return "replace the control plane"
	case 2:
		delete(h.pools, name)
		h.pools[h.fresh("w")] = pool
		return "rename " + name
	case 3:
		h.pools[name] = poolShape{replicas: 1 + h.random.IntN(3), kind: pool.kind}
		return "scale " + name
	case 4:
		h.pools[name] = poolShape{replicas: pool.replicas, kind: pool.kind + 1}
		return "roll " + name
	case 5:
		if len(h.pools) > 1 {
			delete(h.pools, name)
			return "remove " + name
		}
		h.pools[h.fresh("w")] = poolShape{replicas: 2}
		return "add a pool"
	case 6:
		h.hasAddon = !h.hasAddon
		return "toggle the add-on"
	case 7:
		h.hasBucket = !h.hasBucket
		return "toggle the bucket"
	}
	h.keySecret = h.fresh("key")
	h.PutSecret(h.keySecret, v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: strings.Repeat(h.keySecret, 8)})
	return "change the key"
}

// deletePart deletes one object of the cluster, and returns how many workers that may take out of service at once.
func (h *history) deletePart() (step string, workers int) {
	kind := h.pick([]string{"Machine", "Machine", "MachineSet", "MachineDeployment", "ControlPlane", "EtcdSnapshot"})
	list, err := h.Resource(kind).List(h.T.Context(), metav1.ListOptions{})
	h.Must(err)
	name := list.Items[h.random.IntN(len(list.Items))].GetName()
	if !h.protected && kind != "EtcdSnapshot" {
		workers = len(slices.DeleteFunc(h.Names("a-w"), func(worker string) bool { return !strings.HasPrefix(worker+"-", name+"-") }))
	}
	h.Delete(kind, name)
	return "delete " + kind + " " + name, workers
}

// countWorkers tracks the number of workers in service, for as long as the current server runs.
func (h *history) countWorkers() {
	world, cluster := h.World, driverargs.Ref(h.Cluster("a"))
	world.WatchNodes(func(drivers.Ref, string) {
		_ = world.View(cluster, func(c *simulation.Cluster) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.fewest = min(h.fewest, inService(c, "a-w"))
			return nil
		})
	})
}

func (h *history) swapFewest(next int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	last := h.fewest
	h.fewest = next
	return last
}

// heldForVolumes lists the claims that block the deletion of machines.
func (h *history) heldForVolumes() (claims []string) {
	pools, err := h.API.MachineDeployments(h.Namespace).List(h.T.Context(), metav1.ListOptions{})
	h.Must(err)
	for _, m := range h.Machines("a-") {
		held := slices.ContainsFunc(pools.Items, func(pool v1.MachineDeployment) bool { return slices.Contains(pool.Status.HeldMachines, m.Name) })
		if held || m.DeletionTimestamp != nil {
			claims = append(claims, m.Status.LocalData.Claims...)
		}
	}
	return claims
}

// finish waits until the cluster matches its spec. It deletes a claim only after that claim has blocked the cluster.
func (h *history) finish() {
	await.Nil(h.T, func() error {
		h.Settle()
		held := h.heldForVolumes()
		var lost []string
		h.Simulate("a", func(c *simulation.Cluster) {
			lost = c.LostVolumes()
			for _, claim := range held {
				c.DeleteClaim(claim)
			}
		})
		if len(lost) > 0 {
			h.T.Fatalf("the volumes of %v are lost after %q", lost, h.steps)
		}
		cluster, machines := h.Cluster("a"), h.Machines("a-")
		leaving := slices.ContainsFunc(machines, func(m v1.Machine) bool { return m.DeletionTimestamp != nil })
		current := cluster.Status.Phase == v1.ClusterReady && cluster.Status.ObservedGeneration == cluster.Generation
		if !current || leaving || len(machines) != h.controlPlane+h.wantedWorkers() {
			return fmt.Errorf("after %q the cluster is %s with %v: %s", h.steps, cluster.Status.Phase, h.Names("a-"), cluster.Status.Message)
		}
		return nil
	})
}

// step adds data, changes the cluster, and checks that nothing is lost.
func (h *history) step() {
	before := h.wantedWorkers()
	h.snapshots = append(h.snapshots, h.fresh("keep"))
	h.slipway("snapshot", "create", "a", h.snapshots[len(h.snapshots)-1])
	// The server may not have seen the volume when the change begins.
	holder, claim := h.pick(h.Names("a-w")), h.fresh("shop/data-")
	h.Simulate("a", func(c *simulation.Cluster) { c.BindVolume(claim, holder) })

	h.swapFewest(before)
	deleted := 0
	if h.random.IntN(3) == 0 {
		var step string
		step, deleted = h.deletePart()
		h.steps = append(h.steps, step)
	} else {
		h.steps = append(h.steps, h.edit()+" and "+h.edit())
		h.Apply("Cluster", "a", h.spec())
	}
	if h.random.IntN(4) == 0 {
		h.Restart()
		h.countWorkers()
	}
	h.finish()

	if fewest, least := h.swapFewest(0), min(before, h.wantedWorkers())-deleted; fewest < least {
		h.T.Fatalf("%d workers were in service, and the limit is %d, after %q", fewest, least, h.steps)
	}
	if stored := h.storedSnapshots("keep"); len(stored) != len(h.snapshots) {
		h.T.Fatalf("of the snapshots %v, the machines have %v after %q", h.snapshots, stored, h.steps)
	}
	h.wantObjects(true, preexisting.String(), "Namespace shop", "PersistentVolumeClaim shop/db")
	if h.hasBucket {
		h.keys = append(h.keys, h.appliedSnapshotKey())
	}
}

func TestRandomEditsAndDeletionsLoseNothing(t *testing.T) {
	t.Parallel()
	seeds := uint64(4)
	if os.Getenv("SLIPWAY_TEST_ALL") != "" {
		seeds = 30
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{
				env: withBucketSecret(t), random: rand.New(rand.NewPCG(seed, 13)), bucket: s3server.Fake(t),
				controlPlane: 1 + 2*int(seed%2), pools: map[string]poolShape{"w0": {replicas: 2}}, hasBucket: true, protected: seed%4 == 3,
			}
			h.change(h.spec())
			h.keys = []string{h.appliedSnapshotKey()}
			h.Simulate("a", func(c *simulation.Cluster) { c.Objects[preexisting.Key()] = preexisting })
			h.countWorkers()
			h.hasAddon = true
			h.change(h.spec())
			for range 6 {
				h.step()
			}

			h.protected = false
			h.change(h.spec())
			h.deleteNamespaceAndContents()
			kept := h.keptValues(metav1.NamespaceSystem, v1.SnapshotKey)
			if slices.ContainsFunc(h.keys, func(key string) bool { return !slices.Contains(kept, key) }) {
				t.Errorf("of the keys %q, only %q are kept after %q", h.keys, kept, h.steps)
			}
		})
	}
}

// inService counts the Nodes with a prefix that are Ready, not cordoned, and have their machine.
func inService(c *simulation.Cluster, prefix string) (count int) {
	for name, node := range c.Nodes {
		if strings.HasPrefix(name, prefix) && c.Machine(name) != nil && workload.Ready(node) && !node.Spec.Unschedulable {
			count++
		}
	}
	return count
}
