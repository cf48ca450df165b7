package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// agentUploadTime is how long a scheduled snapshot is left to the agent that uploads it, before the server does so.
const agentUploadTime = 10 * time.Minute

// replicas is one step's view of where a cluster's snapshots are. Every etcd machine that stays is to have all of them.
type replicas struct {
	clusterID        string
	policy           snapshot.Policy
	members, keepers model.Nodes
	transfers        *transfers
	// restoring suspends retention, which could delete the snapshot that is being restored.
	restoring bool
}

// Members returns the etcd machines that have answered.
func Members(c *model.Cluster) model.Nodes {
	return c.Nodes.Present(v1.RoleEtcd).Where(func(n *model.Node) bool { return n.Status != nil })
}

// Keepers returns those of the Members that stay and can store snapshots.
func Keepers(c *model.Cluster) model.Nodes {
	return Members(c).Where(func(n *model.Node) bool {
		// In a restore, new machines get their node config only after the old ones are gone.
		configured := n.Status.NodeConfigHash != "" || c.State.Restore != nil && !n.Booting
		return configured && !n.Member.Leaving
	})
}

// replicas goes by the answers that the etcd machines have already given.
func (s Store) replicas() replicas {
	c := s.Cluster
	return replicas{
		clusterID: c.Request.Cluster.ID, policy: policyOf(c), members: Members(c), keepers: Keepers(c),
		transfers: s.Background.transfersOf(c.Request.Cluster), restoring: c.State.Restore != nil,
	}
}

func (r replicas) heldBy(n *model.Node) []snapshot.Manifest {
	return agentapi.Manifests(n.Status.Snapshots, r.clusterID)
}

// storedSnapshot is a snapshot with the machines that have it.
type storedSnapshot struct {
	snapshot.Manifest
	holders model.Nodes
}

// all returns the snapshots on the machines, newest first.
func (r replicas) all() (all []storedSnapshot) {
	positions := map[string]int{}
	for _, n := range r.members {
		for _, m := range r.heldBy(n) {
			i, seen := positions[m.Name+" "+m.SHA256]
			if !seen {
				i = len(all)
				all = append(all, storedSnapshot{Manifest: m})
				positions[m.Name+" "+m.SHA256] = i
			}
			all[i].holders = append(all[i].holders, n)
		}
	}
	slices.SortStableFunc(all, func(a, b storedSnapshot) int { return b.TakenAt.Compare(a.TakenAt) })
	return all
}

// read hands the snapshot to use, from the first machine where that succeeds.
func (s storedSnapshot) read() func(context.Context, func(io.Reader) error) error {
	// The step that these nodes belong to ends before the transfer does.
	var conns []agentapi.Agent
	for _, n := range s.holders {
		conns = append(conns, n.Conn)
	}
	return func(ctx context.Context, use func(io.Reader) error) (err error) {
		for _, agent := range conns {
			if err = agent.ReadSnapshot(ctx, s.Name, use); err == nil {
				return nil
			}
		}
		return err
	}
}

// missingCopy is a copy of a snapshot that a machine or the bucket lacks.
type missingCopy struct {
	storedSnapshot
	// name is what the copy is called, and place names its destination for a person.
	name, place string
	// obstacle is why it cannot be attempted, if it cannot. Otherwise task makes it.
	obstacle error
	task     transferTask
}

// missingFrom returns the copies that a place lacks, without their tasks.
func (r replicas) missingFrom(place string, held []snapshot.Manifest) (missing []missingCopy) {
	held = slices.Clone(held)
	for _, s := range r.all() {
		if !r.policy.Lacks(held, s.Manifest) {
			continue
		}
		copied := s.Manifest
		if _, taken := snapshot.Named(held, s.Name); taken {
			copied.Name = s.AlternateName()
		}
		held = append(held, copied)
		missing = append(missing, missingCopy{storedSnapshot: s, name: copied.Name, place: place})
	}
	return missing
}

// missing returns what the machines lack, and what the bucket does if its listing is known. Nothing is replicated during a restore.
func (r replicas) missing(bucket *bucketTarget, listErr error, now time.Time) []missingCopy {
	if r.restoring {
		return nil
	}
	missing := r.missingOnMachines()
	if bucket != nil && listErr == nil {
		missing = append(missing, r.missingInBucket(*bucket, now)...)
	}
	return missing
}

// missingOnMachines returns the copies that the machines which stay lack.
func (r replicas) missingOnMachines() (missing []missingCopy) {
	for _, n := range r.keepers {
		if n.Member.Hold {
			continue
		}
		// Snapshots must not fill the disk that etcd writes to.
		held := r.heldBy(n)
		needed := uint64(agentapi.SnapshotReserve)
		for _, m := range r.missingFrom("machine "+n.Name, held) {
			if with := needed + uint64(m.Size); with > n.Status.FreeBytes {
				m.obstacle = fmt.Errorf("it needs %d MiB free in %s", with>>20, agentapi.SnapshotDir)
			} else {
				needed = with
				m.task = r.copyTask(m, n, held)
			}
			missing = append(missing, m)
		}
	}
	return missing
}

// copyTask copies a snapshot to a machine, and then deletes there what its retention no longer keeps.
func (r replicas) copyTask(m missingCopy, to *model.Node, held []snapshot.Manifest) transferTask {
	read, agent := m.read(), to.Conn
	return transferTask{destination: to.Member.ID, snapshot: m.name + m.SHA256, run: func(ctx context.Context) error {
		err := read(ctx, func(content io.Reader) error { return agent.PutSnapshot(ctx, m.name, content) })
		if err != nil || r.restoring {
			return err
		}
		for _, name := range r.policy.Surplus(append(slices.Clone(held), m.Manifest), r.clusterID, m.Trigger) {
			err = errors.Join(err, agent.DeleteSnapshot(ctx, name))
		}
		return err
	}}
}

// bucketTarget is what the server needs to upload snapshots.
type bucketTarget struct {
	snapshot.Bucket
	held []snapshot.Manifest
	// keys are the cluster's snapshot keys, the current one first.
	keys []string
	// changed is called after each upload.
	changed func()
}

// missingInBucket returns the copies that the bucket lacks.
func (r replicas) missingInBucket(bucket bucketTarget, now time.Time) (missing []missingCopy) {
	for _, m := range r.missingFrom("the bucket", bucket.held) {
		takerUploads := slices.ContainsFunc(m.holders, func(n *model.Node) bool {
			return n.Name == m.Machine && n.Status.EncryptsSnapshots && n.Status.SnapshotProblem == ""
		})
		if m.Trigger == snapshot.Scheduled && takerUploads && now.Sub(m.TakenAt) < agentUploadTime {
			continue
		}
		m.task = r.uploadTask(m, bucket)
		missing = append(missing, m)
	}
	return missing
}

func (r replicas) uploadTask(m missingCopy, bucket bucketTarget) transferTask {
	read := m.read()
	// A bucket or a credential that has been corrected is a new destination, which is tried at once.
	return transferTask{destination: model.Digest(bucket.Bucket), snapshot: m.name + m.SHA256, run: func(ctx context.Context) error {
		defer bucket.changed()
		return read(ctx, func(content io.Reader) error {
			source, err := snapshot.Open(content)
			if err != nil {
				return err
			}
			// One key is to open the whole snapshot, so the database is encrypted with that of the sealed part if it is known.
			key, _ := source.Key(bucket.keys...)
			source.Name = m.name
			return bucket.Put(ctx, source, snapshot.Passphrase(cmp.Or(key, bucket.keys[0]), r.clusterID), r.policy)
		})
	}}
}

// copyStatus sums up some missing copies.
type copyStatus struct {
	// inProgress describes a copy that has not failed, if there is one.
	inProgress string
	// failure is that of a copy that has, and retryDue is true if one of those may be attempted again.
	failure  error
	retryDue bool
}

func (r replicas) status(missing []missingCopy) (status copyStatus) {
	for _, m := range missing {
		due, failure := false, m.obstacle
		if failure == nil {
			due, failure = r.transfers.outcome(m.task)
		}
		if failure == nil {
			status.inProgress = cmp.Or(status.inProgress, fmt.Sprintf("the snapshot %s to be copied to %s", m.Name, m.place))
			continue
		}
		status.retryDue = status.retryDue || due
		if status.failure == nil {
			status.failure = fmt.Errorf("the snapshot %s cannot be copied to %s: %w", m.Name, m.place, failure)
		}
	}
	return status
}

// start begins those of the missing copies that can be attempted.
func (r replicas) start(ctx context.Context, missing []missingCopy) {
	var tasks []transferTask
	for _, m := range missing {
		if m.obstacle == nil {
			tasks = append(tasks, m.task)
		}
	}
	r.transfers.start(ctx, tasks)
}

// onlyOn names a snapshot that would be lost with a machine, or returns "".
func (r replicas) onlyOn(n *model.Node) string {
	var elsewhere [][]snapshot.Manifest
	for _, other := range r.keepers {
		if other != n {
			elsewhere = append(elsewhere, r.heldBy(other))
		}
	}
	for _, m := range r.heldBy(n) {
		if !slices.ContainsFunc(elsewhere, func(held []snapshot.Manifest) bool { return !r.policy.Lacks(held, m) }) {
			return m.Name
		}
	}
	return ""
}

func copiesWhere(missing []missingCopy, match func(missingCopy) bool) []missingCopy {
	return slices.DeleteFunc(slices.Clone(missing), func(m missingCopy) bool { return !match(m) })
}
