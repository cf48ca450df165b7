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

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/snapshot"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// listEvery is how long a bucket's listing is kept while no machine reports a change.
const listEvery = 5 * time.Minute

// sealedCluster is what a snapshot holds under the user's key.
type sealedCluster struct {
	PKI           *nodeplan.PKI    `json:"pki"`
	Network       v1.Network       `json:"network"`
	Recovery      json.RawMessage  `json:"recovery,omitempty"`
	CloudProvider v1.CloudProvider `json:"cloudProvider,omitempty"`
}

// seal sends the etcd machines a new plan when what they put into snapshots has changed.
func (c *cluster) seal() (err error) {
	if key := c.request.Config.Snapshots.Key; key != "" {
		c.sealed, err = snapshot.Seal(key, sealedCluster{c.state.PKI, c.state.Network, c.request.Recovery, c.state.CloudProvider})
	}
	if now := digest(c.sealed); now != c.state.Sealed {
		c.state.Sealed = now
		for _, n := range c.where(func(n *node) bool { return n.has(v1.RoleEtcd) }) {
			n.Synced = false
		}
	}
	return err
}

func (c *cluster) bucket() *snapshot.Bucket {
	config := c.request.Config.Snapshots
	if config.S3 == nil {
		return nil
	}
	bucket := &snapshot.Bucket{S3: *config.S3, AccessKey: config.AccessKey, SecretKey: config.SecretKey, Route: c.route()}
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
	return &agentapi.Snapshots{
		Origin: snapshot.Origin{
			Cluster: c.request.Cluster.Name, ClusterID: c.request.Cluster.ID, Machine: n.Name, Version: writer, Keys: slices.Sorted(maps.Keys(c.state.PKI.EncryptionKeys())),
		},
		Sealed: c.sealed, Schedule: config.Schedule, Retention: int(cmp.Or(config.Retention, snapshot.DefaultRetention)), Bucket: c.bucket(),
	}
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

// snapshot uses the machine that has that one already, and else the first whose member is healthy.
func (c *cluster) snapshot(ctx context.Context, name, trigger string) (drivers.Progress, error) {
	members := c.askEtcdMachines(ctx)
	i := slices.IndexFunc(members, func(n *node) bool { return n.hasSnapshot(name) })
	if i < 0 {
		i = slices.IndexFunc(members, func(n *node) bool { return n.staying() && n.etcd != nil && n.etcd.Healthy })
	}
	if i < 0 {
		return drivers.Wait(2*time.Second, "etcd to have a quorum; `slipway node snapshot` on a machine needs none"), nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	done, err := members[i].agent.Snapshot(ctx, agentapi.SnapshotRequest{Name: name, Trigger: trigger})
	if err != nil {
		err = fmt.Errorf("snapshot %s on machine %s: %w", name, members[i].Name, err)
	}
	if !done {
		return drivers.Wait(poll, members[i].Name+" to take the snapshot "+name), err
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
	digest    string
	at        time.Time
	manifests []snapshot.Manifest
	err       error
}

// observeSnapshots goes by what the etcd machines have reported, and by the bucket.
func (c *cluster) observeSnapshots(ctx context.Context, seen *drivers.Observation) {
	seen.Snapshots, seen.AllSnapshots = map[string]v1.EtcdSnapshotStatus{}, true
	add := func(m snapshot.Manifest, machine, url string) {
		if known := seen.Snapshots[m.Name]; m.ClusterID == c.request.Cluster.ID {
			seen.Snapshots[m.Name] = m.Status(cmp.Or(known.Machine, machine), url)
		}
	}
	var local []agentapi.Snapshot
	for _, n := range c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && !n.lost() }) {
		if n.status == nil {
			seen.AllSnapshots = false
			continue
		}
		for _, s := range n.status.Snapshots {
			add(s.Manifest, n.Name, "")
		}
		if local = append(local, n.status.Snapshots...); n.status.SnapshotProblem != "" {
			seen.Warning = fmt.Sprintf("the scheduled snapshot on %s has failed: %s", n.Name, n.status.SnapshotProblem)
		}
	}
	bucket := c.bucket()
	if bucket == nil {
		return
	}
	found, _ := c.listings.LoadOrStore(c.request.Cluster, listing{})
	last, now := found.(listing), digest(local)+digest(bucket)
	if age := c.now.Sub(last.at); last.digest != now || age > listEvery || last.err != nil && age > listEvery/10 {
		ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
		defer cancel()
		last.manifests, last.err = bucket.List(ctx, last.manifests)
		last.digest, last.at = now, c.now
		c.listings.Store(c.request.Cluster, last)
	}
	for _, m := range last.manifests {
		add(m, "", bucket.URL(m.Name))
	}
	if last.err != nil {
		seen.AllSnapshots, seen.Warning = false, cmp.Or(seen.Warning, "the snapshots' bucket cannot be listed: "+last.err.Error())
	}
}
