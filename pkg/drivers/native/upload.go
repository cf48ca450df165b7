package native

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/agent/agentapi"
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
		if i := slices.IndexFunc(missing, func(digest string) bool { return !c.Releases.Blobs().Has(digest) }); i >= 0 {
			// The next try takes the build that the cache has, or pulls one.
			n.Releases, n.Agent = nil, ""
			return false, fmt.Errorf("the release cache has lost the file %s", missing[i])
		}
		outcome := make(chan error, 1)
		found = outcome
		c.uploads.Store(n.member.Ref, outcome)
		go func(agent agentapi.Agent) { outcome <- c.send(context.WithoutCancel(ctx), agent, missing) }(n.agent)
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
