// Package snapshots takes, copies, lists and deletes the etcd snapshots of a cluster.
// Every etcd machine that stays is to have all of them, and so is the cluster's bucket if it has one.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Background holds what outlasts a step: the transfers in progress, and the listings of buckets.
type Background struct {
	Clock clock.PassiveClock
	// transfers and listings map a cluster's drivers.Ref to its *transfers and its listing.
	transfers, listings sync.Map
	reads               agents.Jobs[string, ReadResult]
}

func (b *Background) transfersOf(cluster drivers.Ref) *transfers {
	found, ok := b.transfers.Load(cluster)
	if !ok {
		found, _ = b.transfers.LoadOrStore(cluster, newTransfers(b.Clock))
	}
	return found.(*transfers)
}

// Forget stops a cluster's transfers, and drops what is known of its snapshots.
func (b *Background) Forget(ctx context.Context, cluster drivers.Ref) error {
	if err := b.transfersOf(cluster).stop(ctx); err != nil {
		return err
	}
	b.transfers.Delete(cluster)
	b.listings.Delete(cluster)
	return nil
}

// Store is one step's access to the snapshots of a cluster.
type Store struct {
	Cluster    *model.Cluster
	Agents     *agents.Client
	Background *Background
}

// StopTransfers cancels the cluster's copies and uploads, and waits for them to end.
func (s Store) StopTransfers(ctx context.Context) error {
	return s.Background.transfersOf(s.Cluster.Request.Cluster).stop(ctx)
}

func (s Store) askEtcdMachines(ctx context.Context) model.Nodes {
	members := s.Cluster.Nodes.Present(v1.RoleEtcd)
	s.Agents.AskAll(ctx, members)
	return members
}

// Take takes a snapshot unless there is one of that name. It is done once that is in the bucket and has been offered to every member.
func (s Store) Take(ctx context.Context, name, trigger string) (drivers.Progress, error) {
	members := s.askEtcdMachines(ctx)
	bucket, listErr := s.listBucket(ctx)
	uploaded := false
	if bucket != nil {
		_, uploaded = snapshot.Named(bucket.held, name)
	}
	if !uploaded && !members.Some(func(n *model.Node) bool { return n.HasSnapshot(name) }) {
		return start(ctx, members, name, trigger)
	}
	r := s.replicas()
	isThisOne := func(m missingCopy) bool { return m.Name == name }
	copies := copiesWhere(r.missingOnMachines(), isThisOne)
	var uploads []missingCopy
	if bucket != nil && listErr == nil {
		uploads = copiesWhere(r.missingInBucket(*bucket, s.Cluster.Now), isThisOne)
	}
	r.start(ctx, slices.Concat(copies, uploads))
	upload := r.status(uploads)
	if err := cmp.Or(listErr, upload.failure); err != nil && !uploaded {
		return drivers.Wait(model.Poll, "the snapshot "+name+" to be copied to the bucket"), err
	}
	// A member that cannot take a copy is Observe's to report.
	if what := cmp.Or(upload.inProgress, r.status(copies).inProgress); what != "" {
		return drivers.Wait(model.Poll, what), nil
	}
	return drivers.Progress{}, nil
}

// start has a healthy member take a snapshot. One that is being deleted does so only if no other can, as when the whole cluster is.
func start(ctx context.Context, members model.Nodes, name, trigger string) (drivers.Progress, error) {
	healthy := members.Where((*model.Node).EtcdUp)
	if len(healthy) == 0 {
		return drivers.Wait(2*time.Second, "etcd to have a quorum; `slipway node snapshot` on a machine needs none"), nil
	}
	taker := cmp.Or(healthy.First((*model.Node).Staying), healthy[0])
	done, err := TakeOn(ctx, taker, name, trigger)
	if done {
		return drivers.Wait(model.AtOnce, "the snapshot "+name+" to be copied"), nil
	}
	return drivers.Wait(model.Poll, taker.Name+" to take the snapshot "+name), err
}

// TakeOn asks a machine for a snapshot, which the server then copies and uploads.
func TakeOn(ctx context.Context, n *model.Node, name, trigger string) (done bool, err error) {
	if trigger == snapshot.Restore && !n.Status.EncryptsSnapshots {
		// An agent of an earlier release keeps only the newest snapshot of a trigger that it does not know.
		trigger = snapshot.Manual
	}
	ctx, cancel := context.WithTimeout(ctx, agents.Timeout)
	defer cancel()
	done, err = n.Conn.Snapshot(ctx, agentapi.SnapshotRequest{Name: name, Trigger: trigger, NoUpload: true})
	if err != nil {
		return false, fmt.Errorf("snapshot %s on machine %s: %w", name, n.Name, err)
	}
	return done, nil
}

// Replicate starts the copies that the machines and the bucket lack, and waits for those that have not failed.
func (s Store) Replicate(ctx context.Context) drivers.Progress {
	s.askEtcdMachines(ctx)
	r := s.replicas()
	bucket, listErr := s.listBucket(ctx)
	missing := r.missing(bucket, listErr, s.Cluster.Now)
	r.start(ctx, missing)
	if what := r.status(missing).inProgress; what != "" {
		return drivers.Wait(model.Poll, what)
	}
	return drivers.Progress{}
}

// Delete deletes a snapshot from the machines and the bucket. It returns an error unless it is known to be gone from all.
func (s Store) Delete(ctx context.Context, name string) (err error) {
	c := s.Cluster
	u, restore := c.State.Upgrade, c.State.Restore
	if u != nil && u.Snapshot == name || restore != nil && restore.Snapshot.Name == name {
		return errors.New("an upgrade or a restore still needs it")
	}
	// A copy in progress would bring it back.
	if err := s.StopTransfers(ctx); err != nil {
		return err
	}
	defer s.Background.listings.Delete(c.Request.Cluster)
	for _, n := range s.askEtcdMachines(ctx) {
		err = errors.Join(err, n.Result.Err)
		if n.HasSnapshot(name) {
			err = errors.Join(err, n.Conn.DeleteSnapshot(ctx, name))
		}
	}
	if bucket := bucketOf(c); bucket != nil {
		err = errors.Join(err, bucket.Delete(ctx, name))
	}
	return err
}

// Observe lists the snapshots that the etcd machines have reported and that the bucket holds, and warns of what fails.
func (s Store) Observe(ctx context.Context, seen *drivers.Observation) {
	c, r := s.Cluster, s.replicas()
	seen.Snapshots = map[string]v1.EtcdSnapshotStatus{}
	for _, stored := range r.all() {
		status := stored.Status(stored.holders[0].Name, "")
		status.Copies = int32(len(stored.holders))
		seen.Snapshots[stored.Name] = status
	}
	for _, n := range r.members {
		if n.Status.SnapshotProblem != "" {
			seen.Warning = fmt.Sprintf("the scheduled snapshot on %s has failed: %s", n.Name, n.Status.SnapshotProblem)
		}
	}
	bucket, listErr := s.listBucket(ctx)
	if bucket != nil {
		for _, m := range bucket.held {
			status, onMachines := seen.Snapshots[m.Name]
			if !onMachines {
				status = m.Status("", "")
			}
			status.URL = bucket.URL(m)
			seen.Snapshots[m.Name] = status
		}
	}
	copies := r.status(r.missing(bucket, listErr, c.Now))
	seen.SnapshotCopiesDue = copies.inProgress != "" || copies.retryDue
	seen.AllSnapshots = listErr == nil && len(r.members) == len(c.Nodes.Present(v1.RoleEtcd))
	if problem := cmp.Or(listErr, copies.failure); problem != nil {
		seen.Warning = cmp.Or(seen.Warning, problem.Error())
	}
	for _, n := range r.members {
		if seen.Warning == "" && r.policy.Schedule != "" && !hasRoom(n) {
			seen.Warning = fmt.Sprintf("machine %s takes no scheduled snapshots, because %s has too little free space", n.Name, agentapi.SnapshotDir)
		}
	}
}
