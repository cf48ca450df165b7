package native

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// listEvery is how long a bucket's listing is kept while no machine reports a change.
const listEvery = 5 * time.Minute

// sealedCluster is what a snapshot holds under the user's key.
type sealedCluster struct {
	PKI           *nodeconfig.PKI  `json:"pki"`
	Network       v1.Network       `json:"network"`
	Recovery      json.RawMessage  `json:"recovery,omitempty"`
	CloudProvider v1.CloudProvider `json:"cloudProvider,omitempty"`
}

// seal sends the etcd machines a new plan when what they put into snapshots has changed.
func (c *cluster) seal() (err error) {
	if key := c.request.Config.Snapshots.Key; key != "" {
		c.sealed, err = snapshot.Seal(key, sealedCluster{c.state.PKI, c.state.Network, c.request.Recovery, c.state.CloudProvider})
		if !slices.Contains(c.state.SnapshotKeys, key) {
			c.state.SnapshotKeys = append(c.state.SnapshotKeys, key)
		}
	}
	if now := digest(c.sealed); now != c.state.Sealed {
		c.state.Sealed = now
		for _, n := range c.where(func(n *node) bool { return n.has(v1.RoleEtcd) }) {
			n.Synced = false
		}
	}
	return err
}

// snapshotKeys returns every key that one of the cluster's snapshots may need, the present one first.
func (c *cluster) snapshotKeys() []string {
	keys := append([]string{c.request.Config.Snapshots.Key}, c.state.SnapshotKeys...)
	if c.operation != nil && c.operation.SnapshotKey != "" {
		keys = append(keys, c.operation.SnapshotKey)
	}
	return keys
}

// snapshotPolicy applies the defaults here and not in the configuration, whose hash they would change.
func (c *cluster) snapshotPolicy() snapshot.Policy {
	return snapshot.PolicyOf(c.request.Config.Snapshots.Snapshots)
}

func (e *engine) transfersOf(cluster drivers.Ref) *transfers {
	found, ok := e.snapshotTransfers.Load(cluster)
	if !ok {
		found, _ = e.snapshotTransfers.LoadOrStore(cluster, newTransfers(e.Clock))
	}
	return found.(*transfers)
}

func (c *cluster) bucket() *snapshot.Bucket {
	config := c.request.Config.Snapshots
	if config.S3 == nil {
		return nil
	}
	bucket := &snapshot.Bucket{S3: *config.S3, AccessKey: config.AccessKey, SecretKey: config.SecretKey, ClusterID: c.request.Cluster.ID, Route: c.route()}
	bucket.Folder = path.Join(bucket.Folder, c.request.Cluster.Name)
	return bucket
}

func (c *cluster) snapshotSettings(n *node, runs versions) *agentapi.Snapshots {
	if c.sealed == nil {
		return nil
	}
	config, writer := c.request.Config.Snapshots, runs.Version
	if u := c.state.Upgrade; u.final() {
		writer = u.To
	}
	policy := c.snapshotPolicy()
	settings := &agentapi.Snapshots{
		Origin: snapshot.Origin{
			Cluster: c.request.Cluster.Name, ClusterID: c.request.Cluster.ID, Machine: n.Name, Version: writer, Keys: slices.Sorted(maps.Keys(c.state.PKI.EncryptionKeys())),
		},
		Sealed: c.sealed, Schedule: policy.Schedule, Retention: policy.Retention,
	}
	// An agent that cannot encrypt does not check for room either. Each maintenance decides this again.
	if n.status != nil && !n.status.EncryptsSnapshots && !n.hasRoomForSnapshot() {
		settings.Schedule = ""
	}
	// An agent that cannot encrypt is not told of the bucket. The server uploads its snapshots.
	if bucket := c.bucket(); bucket != nil && n.status != nil && n.status.EncryptsSnapshots {
		settings.Upload = &agentapi.Upload{Bucket: *bucket, Passphrase: snapshot.Passphrase(config.Key, c.request.Cluster.ID)}
	}
	return settings
}

// formerSnapshotSettings returns settings as they were sent before there was a default schedule or encryption in the bucket.
func (c *cluster) formerSnapshotSettings(settings *agentapi.Snapshots) *agentapi.Snapshots {
	if settings == nil {
		return nil
	}
	former := *settings
	former.Schedule, former.Bucket, former.Upload = c.request.Config.Snapshots.Schedule, c.bucket(), nil
	if former.Bucket != nil {
		former.Bucket.ClusterID = ""
	}
	return &former
}

// hasRoomForSnapshot is true if a scheduled snapshot would leave etcd room on its disk. The database is there twice while one is written.
func (n *node) hasRoomForSnapshot() bool {
	return n.etcd == nil || n.status.FreeBytes >= 2*uint64(n.etcd.DatabaseBytes)+agentapi.SnapshotReserve
}

func (n *node) hasSnapshot(name string) bool {
	return n.status != nil && slices.ContainsFunc(n.status.Snapshots, func(s agentapi.Snapshot) bool { return s.Name == name })
}

func (c *cluster) askEtcdMachines(ctx context.Context) []*node {
	members := c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && !n.lost() })
	each(members, func(n *node) {
		if n.status == nil {
			n.outcome.Err = c.ask(ctx, n)
		}
	})
	return members
}

// takeSnapshot asks a machine for a snapshot, which the server then copies and uploads.
func takeSnapshot(ctx context.Context, n *node, name, trigger string) (done bool, err error) {
	if trigger == snapshot.Restore && !n.status.EncryptsSnapshots {
		// An agent of an earlier release keeps only the newest snapshot of a trigger that it does not know.
		trigger = snapshot.Manual
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	done, err = n.agent.Snapshot(ctx, agentapi.SnapshotRequest{Name: name, Trigger: trigger, NoUpload: true})
	if err != nil {
		return false, fmt.Errorf("snapshot %s on machine %s: %w", name, n.Name, err)
	}
	return done, nil
}

// snapshot takes one unless there is one of that name, and is done once it is in the bucket and has been offered to every member.
func (c *cluster) snapshot(ctx context.Context, name, trigger string) (drivers.Progress, error) {
	members := c.askEtcdMachines(ctx)
	bucket, listErr := c.listBucket(ctx)
	uploaded := false
	if bucket != nil {
		_, uploaded = snapshot.Named(bucket.held, name)
	}
	if !uploaded && !slices.ContainsFunc(members, func(n *node) bool { return n.hasSnapshot(name) }) {
		return startSnapshot(ctx, members, name, trigger)
	}
	r := c.replicas()
	isThisOne := func(m missingCopy) bool { return m.Name == name }
	copies := copiesWhere(r.missingOnMachines(), isThisOne)
	var uploads []missingCopy
	if bucket != nil && listErr == nil {
		uploads = copiesWhere(r.missingInBucket(*bucket, c.now), isThisOne)
	}
	r.start(ctx, slices.Concat(copies, uploads))
	upload := r.status(uploads)
	if err := cmp.Or(listErr, upload.failure); err != nil && !uploaded {
		return drivers.Wait(poll, "the snapshot "+name+" to be copied to the bucket"), err
	}
	// A member that cannot take a copy is Observe's to report.
	if what := cmp.Or(upload.inProgress, r.status(copies).inProgress); what != "" {
		return drivers.Wait(poll, what), nil
	}
	return drivers.Progress{}, nil
}

// startSnapshot has a healthy member take a snapshot. One that is being deleted does so only if no other can, as when the whole cluster is.
func startSnapshot(ctx context.Context, members []*node, name, trigger string) (drivers.Progress, error) {
	healthy := slices.DeleteFunc(slices.Clone(members), func(n *node) bool { return n.etcd == nil || !n.etcd.Healthy })
	if len(healthy) == 0 {
		return drivers.Wait(2*time.Second, "etcd to have a quorum; `slipway node snapshot` on a machine needs none"), nil
	}
	taker := healthy[max(0, slices.IndexFunc(healthy, (*node).staying))]
	done, err := takeSnapshot(ctx, taker, name, trigger)
	if done {
		return drivers.Wait(atOnce, "the snapshot "+name+" to be copied"), nil
	}
	return drivers.Wait(poll, taker.Name+" to take the snapshot "+name), err
}

// missingCopies returns what the machines lack, and what the bucket does if its listing is known.
func (c *cluster) missingCopies(r replicas, bucket *bucketTarget, listErr error) []missingCopy {
	if r.restoring {
		return nil
	}
	missing := r.missingOnMachines()
	if bucket != nil && listErr == nil {
		missing = append(missing, r.missingInBucket(*bucket, c.now)...)
	}
	return missing
}

func (e *engine) ReplicateSnapshots(ctx context.Context, request drivers.Request) (drivers.Progress, error) {
	c, err := e.open(request)
	if err != nil {
		return drivers.Progress{}, err
	}
	c.askEtcdMachines(ctx)
	r := c.replicas()
	bucket, listErr := c.listBucket(ctx)
	missing := c.missingCopies(r, bucket, listErr)
	r.start(ctx, missing)
	if what := r.status(missing).inProgress; what != "" {
		return drivers.Wait(poll, what), nil
	}
	return drivers.Progress{}, nil
}

func (e *engine) Snapshot(ctx context.Context, r drivers.Request, name string) (drivers.Progress, error) {
	c, err := e.open(r)
	if err != nil {
		return drivers.Progress{}, err
	}
	return c.snapshot(ctx, name, snapshot.Manual)
}

func (e *engine) DeleteSnapshot(ctx context.Context, r drivers.Request, name string) error {
	c, err := e.open(r)
	if err != nil {
		return err
	}
	if u, restore := c.state.Upgrade, c.state.Restore; u != nil && u.Snapshot == name || restore != nil && restore.Snapshot.Name == name {
		return errors.New("an upgrade or a restore still needs it")
	}
	// A copy in progress would bring it back.
	if err := e.transfersOf(r.Cluster).stop(ctx); err != nil {
		return err
	}
	defer e.listings.Delete(r.Cluster)
	for _, n := range c.askEtcdMachines(ctx) {
		if err = errors.Join(err, n.outcome.Err); n.hasSnapshot(name) {
			err = errors.Join(err, n.agent.DeleteSnapshot(ctx, name))
		}
	}
	if bucket := c.bucket(); bucket != nil {
		err = errors.Join(err, bucket.Delete(ctx, name))
	}
	return err
}

// listing is what a bucket held when the machines' own lists had a digest.
type listing struct {
	bucket, digest string
	at             time.Time
	manifests      []snapshot.Manifest
	err            error
}

// listBucket returns the cluster's bucket with what it holds, or nil if it has none. After an error that may be only a part.
func (c *cluster) listBucket(ctx context.Context) (*bucketTarget, error) {
	bucket, ref, listings := c.bucket(), c.request.Cluster, &c.listings
	if bucket == nil {
		return nil, nil
	}
	var local []agentapi.Snapshot
	for _, n := range c.replicas().members {
		local = append(local, n.status.Snapshots...)
	}
	found, _ := listings.Load(ref)
	last, _ := found.(listing)
	if last.bucket != digest(bucket) {
		last = listing{bucket: digest(bucket)}
	}
	if age := c.now.Sub(last.at); last.digest != digest(local) || age > listEvery || last.err != nil && age > listEvery/10 {
		ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
		defer cancel()
		last.manifests, last.err = bucket.List(ctx, last.manifests)
		last.digest, last.at = digest(local), c.now
		listings.Store(ref, last)
	}
	expire := func() { listings.Store(ref, listing{bucket: last.bucket, manifests: last.manifests}) }
	target := &bucketTarget{Bucket: *bucket, held: last.manifests, keys: c.snapshotKeys(), changed: expire}
	if last.err != nil {
		return target, fmt.Errorf("the snapshots' bucket cannot be listed: %w", last.err)
	}
	return target, nil
}

// observeSnapshots goes by what the etcd machines have reported, and by the bucket.
func (c *cluster) observeSnapshots(ctx context.Context, seen *drivers.Observation) {
	r := c.replicas()
	seen.Snapshots = map[string]v1.EtcdSnapshotStatus{}
	seen.AllSnapshots = !c.some(func(n *node) bool { return n.has(v1.RoleEtcd) && !n.lost() && n.status == nil })
	for _, s := range r.all() {
		status := s.Status(s.holders[0].Name, "")
		status.Copies = int32(len(s.holders))
		seen.Snapshots[s.Name] = status
	}
	for _, n := range r.members {
		if n.status.SnapshotProblem != "" {
			seen.Warning = fmt.Sprintf("the scheduled snapshot on %s has failed: %s", n.Name, n.status.SnapshotProblem)
		}
	}
	bucket, listErr := c.listBucket(ctx)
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
	copies := r.status(c.missingCopies(r, bucket, listErr))
	seen.SnapshotCopiesDue = copies.inProgress != "" || copies.retryDue
	seen.AllSnapshots = seen.AllSnapshots && listErr == nil
	if problem := cmp.Or(listErr, copies.failure); problem != nil {
		seen.Warning = cmp.Or(seen.Warning, problem.Error())
	}
	for _, n := range r.members {
		if seen.Warning == "" && r.policy.Schedule != "" && !n.hasRoomForSnapshot() {
			seen.Warning = fmt.Sprintf("machine %s takes no scheduled snapshots, because %s has too little free space", n.Name, agentapi.SnapshotDir)
		}
	}
}
