package snapshots

import (
	"context"
	"fmt"
	"path"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
)

// listEvery is how long a bucket's listing is kept while no machine reports a change.
const listEvery = 5 * time.Minute

func bucketOf(c *model.Cluster) *snapshot.Bucket {
	config, ref := c.Request.Config.Snapshots, c.Request.Cluster
	if config.S3 == nil {
		return nil
	}
	bucket := &snapshot.Bucket{S3: *config.S3, AccessKey: config.AccessKey, SecretKey: config.SecretKey, ClusterID: ref.ID, Route: c.Route()}
	bucket.Folder = path.Join(bucket.Folder, ref.Name)
	return bucket
}

// listing is what a bucket held when the machines' own lists had a digest.
type listing struct {
	bucket, digest string
	at             time.Time
	manifests      []snapshot.Manifest
	err            error
}

// listBucket returns the cluster's bucket with what it holds, or nil if it has none. After an error that may be only a part.
func (s Store) listBucket(ctx context.Context) (*bucketTarget, error) {
	c := s.Cluster
	bucket := bucketOf(c)
	if bucket == nil {
		return nil, nil
	}
	var local []agentapi.Snapshot
	for _, n := range Members(c) {
		local = append(local, n.Status.Snapshots...)
	}
	ref, listings := c.Request.Cluster, &s.Background.listings
	found, _ := listings.Load(ref)
	last, _ := found.(listing)
	if last.bucket != model.Digest(bucket) {
		last = listing{bucket: model.Digest(bucket)}
	}
	if age := c.Now.Sub(last.at); last.digest != model.Digest(local) || age > listEvery || last.err != nil && age > listEvery/10 {
		ctx, cancel := context.WithTimeout(ctx, 2*agents.Timeout)
		defer cancel()
		last.manifests, last.err = bucket.List(ctx, last.manifests)
		last.digest = model.Digest(local)
		last.at = c.Now
		listings.Store(ref, last)
	}
	expire := func() { listings.Store(ref, listing{bucket: last.bucket, manifests: last.manifests}) }
	target := &bucketTarget{Bucket: *bucket, held: last.manifests, keys: Keys(c), changed: expire}
	if last.err != nil {
		return target, fmt.Errorf("the snapshots' bucket cannot be listed: %w", last.err)
	}
	return target, nil
}
