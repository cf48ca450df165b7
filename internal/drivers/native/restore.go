package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// restore is a return to a snapshot that is under way.
type restore struct {
	ID       string            `json:"id"`
	Stage    stage             `json:"stage"`
	Snapshot snapshot.Manifest `json:"snapshot"`
	// Seed is the ID of the machine whose member gets the data. The others join it, as new members would.
	Seed string `json:"seed,omitempty"`
	// Seeded is true if root on that machine has restored it there already.
	Seeded bool `json:"seeded,omitempty"`
	// Copied is true once the seed has the snapshot.
	Copied bool `json:"copied,omitempty"`
	// Before is the snapshot of the data that is replaced.
	Before *restoreSnapshot `json:"before,omitempty"`
	// Gate counts the probes of the restored cluster.
	Gate health.Gate `json:"gate,omitzero"`
}

// The stages of a restore, in order. Nothing is stopped in the first.
const (
	gathering stage = "machines"
	halting   stage = "stop"
	wiping    stage = "data"
	starting  stage = "start"
)

// transferLimit ends the transfer of a snapshot that has stalled.
const transferLimit = 2 * time.Hour

// transfer is the outcome of reading a snapshot.
type transfer struct {
	read *snapshot.Reader
	err  error
}

// readSnapshot hands a snapshot to use, in the background, from the first place where use finds it good. It returns nil until that has ended.
func (c *cluster) readSnapshot(ctx context.Context, job, name string, use func(context.Context, io.Reader) (*snapshot.Reader, error)) *transfer {
	job = c.request.Cluster.String() + c.request.Cluster.ID + job
	found, running := c.jobs.LoadOrStore(job, make(chan transfer, 1))
	outcome := found.(chan transfer)
	if !running {
		var sources []func(context.Context, string, func(io.Reader) error) error
		last := transfer{err: fs.ErrNotExist}
		for _, n := range c.askEtcdMachines(ctx) {
			if n.hasSnapshot(name) {
				sources = append(sources, n.agent.ReadSnapshot)
			}
		}
		if bucket := c.bucket(); bucket != nil {
			sources = append(sources, decrypting(*bucket, c.snapshotKeys()))
		}
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transferLimit)
			defer cancel()
			for _, source := range sources {
				var read *snapshot.Reader
				err := source(ctx, name, func(content io.Reader) (err error) { read, err = use(ctx, content); return err })
				if !errors.Is(err, fs.ErrNotExist) {
					last = transfer{read, err}
				}
				if err == nil {
					break
				}
			}
			outcome <- last
			expire(&c.jobs, job, outcome)
		}()
	}
	select {
	case done := <-outcome:
		c.jobs.Delete(job)
		return &done
	case <-time.After(uploadMoment):
		return nil
	}
}

// decrypting reads snapshots from a bucket in the form that machines keep.
func decrypting(bucket snapshot.Bucket, keys []string) func(context.Context, string, func(io.Reader) error) error {
	return func(ctx context.Context, name string, use func(io.Reader) error) error {
		return bucket.Read(ctx, name, func(stored io.Reader) error {
			source, err := snapshot.Open(stored)
			if err != nil {
				return err
			}
			content := source.Decrypted(keys...)
			defer func() { _ = content.Close() }()
			return use(content)
		})
	}
}

// verifyRestore reads the whole snapshot, and starts the restore only if the cluster could run on it.
func (c *cluster) verifyRestore(ctx context.Context) error {
	op, s := c.operation, c.state
	got := c.readSnapshot(ctx, op.ID, op.Snapshot, func(_ context.Context, content io.Reader) (*snapshot.Reader, error) { return snapshot.Verify(content) })
	refuse := func(err error) error {
		return drivers.InvalidConfig(fmt.Errorf("snapshot %s: %w; nothing was stopped", op.Snapshot, err))
	}
	switch {
	case got == nil:
		c.wait("the snapshot " + op.Snapshot + " to be verified")
		return nil
	case errors.Is(got.err, fs.ErrNotExist):
		return refuse(errors.New("no machine that answers has it, nor does the cluster's bucket"))
	case errors.Is(got.err, snapshot.ErrDamaged), errors.Is(got.err, snapshot.ErrWrongKey), errors.Is(got.err, snapshot.ErrEncrypted):
		return refuse(got.err)
	case got.err != nil:
		return fmt.Errorf("read snapshot %s: %w", op.Snapshot, got.err)
	case got.read.ClusterID != c.request.Cluster.ID:
		return refuse(fmt.Errorf("it belongs to another cluster, %s with the ID %s", got.read.Cluster, got.read.ClusterID))
	}
	if _, err := release.SupportedVersion(got.read.Version); err != nil {
		return refuse(err)
	}
	if s.PKI == nil || slices.ContainsFunc(got.read.Keys, func(name string) bool { return s.PKI.EncryptionKeys()[name] == "" }) {
		key, err := got.read.Key(c.snapshotKeys()...)
		if err != nil {
			return refuse(err)
		}
		sealed, err := snapshot.Unseal[sealedCluster](key, got.read.Sealed)
		if err != nil {
			return refuse(err)
		}
		if s.PKI == nil {
			s.PKI, s.Network, s.CloudProvider = sealed.PKI, sealed.Network, sealed.CloudProvider
		}
		// The cluster keeps its present authorities. Of the snapshot's keys it needs only those that its Secrets are under.
		s.PKI.ReadKeys = labels.Merge(s.PKI.ReadKeys, sealed.PKI.EncryptionKeys())
	}
	got.read.Name = op.Snapshot
	s.Restore = &restore{ID: op.ID, Stage: gathering, Snapshot: got.read.Manifest}
	s.Restore.Before = &restoreSnapshot{Name: snapshot.NewName(c.request.Cluster.Name+"-before-restore", c.now)}
	// A transfer that ends could delete the snapshot from the seed, as being past its retention.
	if err := c.transfersOf(c.request.Cluster).stop(ctx); err != nil {
		return err
	}
	c.next("the restore to start")
	return nil
}

// adoptLocalRestore rebuilds the cluster around a member that root on its node has restored, unless the old etcd lives on.
func (c *cluster) adoptLocalRestore() bool {
	for _, n := range c.nodes {
		if n.status == nil || !strings.HasPrefix(n.status.Restored, agentapi.LocalRestore) || n.status.Restored == agentapi.LocalRestore+c.state.Restored || n.leaving() || c.state.Restore != nil {
			continue
		}
		if c.viewEtcd() != nil {
			n.fail(errors.New("it was restored by hand while the other members have a quorum; delete its Machine, or run `slipway snapshot restore`"))
			continue
		}
		c.state.Restore = &restore{ID: n.status.Restored, Stage: halting, Seed: n.member.ID, Seeded: true}
		if c.state.Restore.Snapshot.Version = c.state.Version; c.state.Upgrade.final() {
			c.state.Restore.Snapshot.Version = c.state.Upgrade.To
		}
		c.next("the restore that was made on " + n.Name)
		return true
	}
	return false
}

// restore takes one step of the stages before the cluster runs again.
func (c *cluster) restore(ctx context.Context) (err error) {
	r := c.state.Restore
	defer func() { c.progress.WaitingFor = fmt.Sprintf("the restore (%s): %s", r.Stage, c.progress.WaitingFor) }()
	core, seed := c.gather(ctx)
	rivals := slices.DeleteFunc(slices.Clone(core), func(n *node) bool { return n == seed || !n.EtcdVoted })
	switch {
	case r.Seeded && r.Stage == halting && c.viewEtcd() != nil:
		c.state.Restore = nil
		c.next("the cluster to go on, since its etcd has a quorum after all")
	case core == nil:
	case r.Seeded && seed != nil && r.Stage == halting && len(rivals) > 1:
		// They could regain a quorum at any moment, and have writes that nobody has asked to discard.
		c.progress = drivers.Wait(2*time.Second, fmt.Sprintf("the Machine %s to be deleted, since %s was restored by hand", rivals[0].Name, seed.Name))
		message := fmt.Sprintf("machine %s was restored by hand, and machine %s may still hold newer etcd data", seed.Name, rivals[0].Name)
		c.explain(c.advisor().restoreNeedsDeletion(rivals[0].Name, message, "Delete the Machine to give that data up and let the restore go on."))
	case seed == nil && r.Seeded:
		c.wait("`slipway snapshot restore`, since the machine that was restored by hand has gone")
		c.explain(c.advisor().restoreLostItsSeed())
	case seed == nil:
		etcd := slices.DeleteFunc(core, func(n *node) bool { return !n.has(v1.RoleEtcd) })
		r.Seed, r.Stage = etcd[max(0, slices.IndexFunc(etcd, func(n *node) bool { return n.hasSnapshot(r.Snapshot.Name) }))].member.ID, gathering
		r.Copied = false
		c.next("the snapshot to be copied")
	case r.Stage == gathering && r.Copied && seed.hasSnapshot(r.Snapshot.Name):
		// It comes last, so that it has as many of the writes as it can.
		if r.Before.take(ctx, c, seed, roomToStage(r.Snapshot)) {
			r.Stage = halting
			c.next("etcd and the control plane to stop")
		}
	case r.Stage == gathering:
		if ready, err := c.readyToRestore(core, seed); !ready {
			return err
		}
		return c.copySnapshot(ctx, seed)
	case r.Stage == halting:
		if c.reset(ctx, core, seed, false) {
			r.Stage = wiping
			c.next("etcd's data to be replaced")
		}
	case c.reset(ctx, core, seed, true):
		c.refound(seed)
		c.next("the cluster to start")
	}
	return nil
}

// gather returns the etcd and control-plane machines once all that stay answer. Those that are being deleted go with no quorum.
func (c *cluster) gather(ctx context.Context) (core []*node, seed *node) {
	core = c.where(func(n *node) bool { return n.core() && !n.member.Leaving && !n.lost() })
	each(core, func(n *node) {
		if c.ask(ctx, n) == nil && n.status.NodeConfigHash == "" && n.member.Bootstrap != nil {
			n.runBootstrap(ctx)
		}
	})
	c.dismissInRestore(ctx)
	for _, n := range core {
		if n.status == nil || n.booting {
			c.progress = drivers.Wait(time.Second, n.Name+" to answer, or its Machine to be deleted")
			if n.joined() {
				message := "the restore must stop etcd and the control plane on machine " + n.Name + ", which does not answer"
				c.explain(c.advisor().restoreNeedsDeletion(n.Name, message, "Start the machine, or delete the Machine if it is lost."))
			}
			return nil, nil
		}
		if n.member.ID == c.state.Restore.Seed {
			seed = n
		}
	}
	for _, role := range []v1.Role{v1.RoleEtcd, v1.RoleControlPlane} {
		if !slices.ContainsFunc(core, func(n *node) bool { return n.has(role) }) {
			c.progress = drivers.Wait(time.Second, "a machine with the role "+string(role))
			return nil, nil
		}
	}
	return core, seed
}

// dismissInRestore lets the etcd and control-plane machines that are being deleted go, once they have handed over their snapshots.
func (c *cluster) dismissInRestore(ctx context.Context) {
	r := c.state.Restore
	each(c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && n.member.Leaving }), func(n *node) {
		// One that does not answer has nothing to hand over.
		_ = c.ask(ctx, n)
	})
	c.handOverSnapshots(ctx)
	// If only machines that are leaving have the present data, its snapshot cannot wait for its turn.
	isVoter := func(n *node) bool { return n.etcd != nil && !n.etcd.Learner }
	saving := false
	if r.Stage == gathering && c.some(isVoter) && !slices.ContainsFunc(c.replicas().keepers, isVoter) {
		saving = !r.Before.take(ctx, c, nil, 0)
	}
	seedStays := c.some(func(n *node) bool { return n.member.ID == r.Seed && !n.member.Leaving && !n.lost() })
	for _, n := range c.nodes {
		// The seed may not keep the snapshot that is restored, if that is past its retention.
		source := (!r.Copied || !seedStays) && n.hasSnapshot(r.Snapshot.Name)
		if n.snapshotWait != "" {
			n.wait(n.snapshotWait)
		}
		n.outcome.Left = n.gone || n.member.Leaving && n.core() && !source && !saving && n.snapshotWait == ""
	}
}

// readyToRestore waits, before anything is stopped, for what starting again will take.
func (c *cluster) readyToRestore(core []*node, seed *node) (bool, error) {
	saved := c.state.Restore.Snapshot
	for _, n := range core {
		c.meet(n)
		if _, err := c.pinRelease(n, saved.Version); errors.Is(err, release.ErrPulling) {
			c.wait(fmt.Sprintf("Kubernetes %s: %v", saved.Version, err))
			return false, nil
		} else if err != nil {
			return false, fmt.Errorf("the snapshot's Kubernetes %s: %w", saved.Version, err)
		}
	}
	if needed := uint64(saved.Size) + roomToStage(saved); seed.status.FreeBytes < needed {
		c.progress = drivers.Wait(5*time.Second, fmt.Sprintf("%s to have %d MiB free", seed.Name, needed>>20))
		c.explain(c.advisor().diskFull(seed.Name, "the restore", needed))
		return false, nil
	}
	return true, nil
}

// roomToStage is what the seed needs beside the snapshot: the database out of that, and the data made from it.
func roomToStage(saved snapshot.Manifest) uint64 { return 2*uint64(saved.Size) + leastFree/4 }

// copySnapshot also sends a copy that the seed has, since the good one may have been another's.
func (c *cluster) copySnapshot(ctx context.Context, seed *node) error {
	r := c.state.Restore
	name, agent := r.Snapshot.Name, seed.agent
	got := c.readSnapshot(ctx, r.ID+r.Seed, name, func(ctx context.Context, content io.Reader) (*snapshot.Reader, error) {
		return nil, agent.PutSnapshot(ctx, name, content)
	})
	switch {
	case got == nil:
		c.wait("the snapshot to be copied to " + seed.Name)
	case got.err != nil:
		c.wait("the snapshot to be copied to " + seed.Name)
		return fmt.Errorf("copy snapshot %s to %s: %w", name, seed.Name, got.err)
	default:
		r.Copied = true
		c.next("a snapshot of the present data")
	}
	return nil
}

// reset wipes the seed first, so that no other member loses its data before the snapshot has proved usable.
func (c *cluster) reset(ctx context.Context, core []*node, seed *node, wipe bool) bool {
	r := c.state.Restore
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
	defer cancel()
	for _, group := range [][]*node{{seed}, slices.DeleteFunc(slices.Clone(core), func(n *node) bool { return n == seed })} {
		each(group, func(n *node) {
			request := agentapi.Reset{ID: c.restoredAs(), Wipe: wipe && n.has(v1.RoleEtcd), Saved: r.Before != nil && r.Before.Complete}
			if n == seed && r.Seeded {
				return
			} else if n == seed && wipe {
				request.Snapshot, request.Name, request.PeerURL = r.Snapshot.Name, n.Name, nodeconfig.PeerURL(n.Address)
			}
			if done, err := n.agent.Reset(ctx, request); err != nil {
				n.wait(err.Error())
			} else if !done {
				n.wait("its part")
			}
		})
		if i := slices.IndexFunc(group, (*node).pending); i >= 0 {
			c.wait(group[i].Name + ": " + group[i].outcome.WaitingFor)
			return false
		}
	}
	return true
}

// restoredAs drops the mark of a local restore, which would have an agent start again by itself.
func (c *cluster) restoredAs() string {
	return strings.TrimPrefix(c.state.Restore.ID, agentapi.LocalRestore)
}

// refound makes the cluster a new one in all but its data and keys: every node gets its plan at once, and registers anew.
func (c *cluster) refound(seed *node) {
	s := c.state
	s.EtcdID, s.Serving, s.Upgrade, s.ObjectsApplied = 0, false, nil, ""
	s.Version, s.Restored, s.Restore.Stage = s.Restore.Snapshot.Version, c.restoredAs(), starting
	s.Generation++
	s.Verification, s.DNSApplied = nil, ""
	if s.Rotation != nil {
		// Its Secrets are under older keys again.
		s.Rotation.From = ""
	}
	for _, n := range c.nodes {
		n.EtcdPeers, n.EtcdVoted, n.Shape, n.Synced, n.SentAt, n.DrainSince = "", n == seed, "", false, time.Time{}, time.Time{}
	}
	c.found(seed)
}

// finishRestore deletes the Nodes that no machine has, and waits for the control plane. A worker that is down does not hold it up.
func (c *cluster) finishRestore(ctx context.Context) error {
	if err := restoredEtcdFailure(c.nodes); err != nil {
		return err
	}
	s := c.state
	client, err := c.workload()
	var registered []*corev1.Node
	if err == nil {
		registered, err = client.Nodes(ctx)
	}
	for _, stale := range registered {
		if !c.some(func(n *node) bool { return n.Name == stale.Name && !n.gone }) {
			err = errors.Join(err, client.DeleteNode(ctx, stale.Name))
		}
	}
	if err != nil {
		c.wait("the API server: " + err.Error())
	}
	for _, n := range c.nodes {
		if !n.Synced && !n.leaving() && !n.member.Leaving && (n.core() || n.outcome.Err == nil && !n.member.Hold) {
			c.wait(n.Name + ": " + cmp.Or(n.outcome.WaitingFor, "it to start"))
		}
	}
	if c.progress.Done() {
		c.awaitEndpoints(ctx, client.Health())
	}
	if !c.progress.Done() {
		c.progress.WaitingFor = fmt.Sprintf("the restore (%s): %s", starting, c.progress.WaitingFor)
		return nil
	}
	c.finish(s.Restore.ID)
	s.Restore, c.told.RestoredVersion = nil, s.Version
	return nil
}
