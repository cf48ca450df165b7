package agents

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	parallelUploads = 3
	// uploadLimit ends an upload over a connection that has stalled.
	uploadLimit = time.Hour
)

// Upload sends a node those of some blobs that it lacks. That continues between steps.
func (a *Client) Upload(ctx context.Context, n *model.Node, blobs []string) (done bool, err error) {
	uploads := &a.pool.uploads
	if !uploads.Has(n.Member.Ref) {
		missing, err := n.Conn.MissingBlobs(ctx, blobs)
		if err != nil {
			return false, fmt.Errorf("ask which binaries it has: %w", err)
		}
		if len(missing) == 0 {
			return true, nil
		}
		if err := a.ensureCached(n, missing); err != nil {
			return false, err
		}
		agent := n.Conn
		uploads.Start(n.Member.Ref, func() error { return a.pool.send(context.WithoutCancel(ctx), agent, missing) })
	}
	switch err, ended := uploads.Collect(n.Member.Ref, Moment); {
	case !ended:
		return false, nil
	case err != nil:
		return false, fmt.Errorf("copy a binary to it: %w", err)
	}
	return a.Upload(ctx, n, blobs)
}

// ensureCached returns an error unless the release cache has all of some blobs that a node needs.
func (a *Client) ensureCached(n *model.Node, blobs []string) error {
	cached := a.pool.Releases.Blobs().Has
	if uncached := slices.DeleteFunc(slices.Clone(blobs), cached); len(uncached) > 0 {
		if err := a.refill(n, uncached); err != nil {
			return err
		}
	}
	i := slices.IndexFunc(blobs, func(digest string) bool { return !cached(digest) })
	if i < 0 {
		return nil
	}
	// The next attempt takes the build that the cache has, or pulls one.
	n.Releases = nil
	n.Agent = ""
	n.Pins = maps.Clone(n.Pins)
	maps.DeleteFunc(n.Pins, func(_ string, pin release.Pinned) bool { return pin.Has(blobs[i]) })
	return fmt.Errorf("the release cache has lost the file %s", blobs[i])
}

// refill has the cache fetch a node's releases, pins and agent again. It returns a RetryAfterError while that is in progress.
func (a *Client) refill(n *model.Node, missing []string) error {
	c, releases := a.cluster, a.pool.Releases
	driver, err := a.pool.Drivers.MachineDriver(n.Member.Driver)
	if err != nil {
		return err
	}
	var results []error
	for _, version := range slices.Sorted(maps.Keys(n.Releases)) {
		manifest := c.State.Releases[n.Releases[version]]
		if manifest == nil || slices.ContainsFunc(missing, manifest.Has) {
			_, err := releases.Supply(version, n.Facts.Arch, driver.Info().Local)
			results = append(results, err)
		}
	}
	for binary, pin := range c.ConfiguredPins(n) {
		if n.Pins[binary].SHA256 == pin.SHA256 && slices.ContainsFunc(missing, n.Pins[binary].Has) {
			_, err := releases.SupplyPin(pin, n.Facts.Arch, c.Request.Cluster.String(), c.Route().Configure)
			results = append(results, err)
		}
	}
	if slices.Contains(missing, n.Agent) {
		_, err := a.AgentBinary(n.LockedAgent, n.Facts.Arch)
		results = append(results, err)
	}
	var pulling error
	for _, err := range results {
		if errors.Is(err, release.ErrPulling) {
			pulling = drivers.RetryAfter(time.Second, err)
		} else if err != nil {
			return err
		}
	}
	return pulling
}

func (p *Pool) send(ctx context.Context, agent agentapi.Agent, digests []string) error {
	ctx, cancel := context.WithTimeout(ctx, uploadLimit)
	defer cancel()
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(parallelUploads)
	for _, digest := range digests {
		uploads.Go(func() error {
			file, err := os.Open(p.Releases.Blobs().Path(digest))
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			return agent.PutBlob(ctx, digest, file)
		})
	}
	return uploads.Wait()
}
