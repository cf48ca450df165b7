package native

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	parallelUploads = 3
	// uploadLimit ends an upload over a line that has stalled.
	uploadLimit = time.Hour
	// uploadMoment is how long a step waits for one.
	uploadMoment = time.Second
)

// upload sends a node the blobs that it lacks. That goes on between steps, since a slow line may take many minutes.
func (c *cluster) upload(ctx context.Context, n *node, blobs []string) (done bool, err error) {
	found, running := c.uploads.Load(n.member.Ref)
	if !running {
		missing, err := n.agent.MissingBlobs(ctx, blobs)
		if err != nil {
			return false, fmt.Errorf("ask which programs it has: %w", err)
		}
		if len(missing) == 0 {
			return true, nil
		}
		cached := c.Releases.Blobs().Has
		lost := func(digest string) bool { return !cached(digest) }
		if uncached := slices.DeleteFunc(slices.Clone(missing), cached); len(uncached) > 0 {
			if err := c.refill(n, uncached); err != nil {
				return false, err
			}
		}
		if i := slices.IndexFunc(missing, lost); i >= 0 {
			// The next try takes the build that the cache has, or pulls one.
			n.Releases, n.Agent = nil, ""
			n.Pins = maps.Clone(n.Pins)
			maps.DeleteFunc(n.Pins, func(_ string, pin release.Pinned) bool { return pin.Has(missing[i]) })
			return false, fmt.Errorf("the release cache has lost the file %s", missing[i])
		}
		outcome := make(chan error, 1)
		found = outcome
		c.uploads.Store(n.member.Ref, outcome)
		go func(agent agentapi.Agent, machine drivers.Ref) {
			outcome <- c.send(context.WithoutCancel(ctx), agent, missing)
			expire(&c.uploads, machine, outcome)
		}(n.agent, n.member.Ref)
	}
	select {
	case err := <-found.(chan error):
		if c.uploads.Delete(n.member.Ref); err != nil {
			return false, fmt.Errorf("copy a program to it: %w", err)
		}
		return c.upload(ctx, n, blobs)
	case <-time.After(uploadMoment):
		return false, nil
	}
}

func (e *engine) send(ctx context.Context, agent agentapi.Agent, digests []string) error {
	ctx, cancel := context.WithTimeout(ctx, uploadLimit)
	defer cancel()
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(parallelUploads)
	for _, digest := range digests {
		uploads.Go(func() error {
			file, err := os.Open(e.Releases.Blobs().Path(digest))
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			return agent.PutBlob(ctx, digest, file)
		})
	}
	return uploads.Wait()
}

// expire drops the outcome of a job that no step has come for, as when its cluster has been deleted.
func expire[Key, Outcome any](jobs *sync.Map, key Key, outcome chan Outcome) {
	time.AfterFunc(time.Hour, func() { jobs.CompareAndDelete(key, outcome) })
}
