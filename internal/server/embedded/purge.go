package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/sys/home"
)

// Purge removes a stopped management plane and its sandbox hosts. Files in the state directory that are not Slipway's stay.
// If keepIn is not empty, the management plane's own files are moved into that new state directory instead of being deleted.
func (p Plane) Purge(ctx context.Context, keepIn home.Dir) error {
	err := sandbox.Each(p.Home.Sandbox(), func(n sandbox.Network) error {
		if _, err := n.State(); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return n.Remove(ctx)
	})
	if err != nil {
		return err
	}
	if err := dockersite.Site(p.Home.Docker()).Purge(ctx); err != nil {
		return fmt.Errorf("%w; if that engine is gone for good, delete %s", err, p.Home.Docker())
	}
	_ = os.Remove(p.Home.Sandbox())
	if keepIn != "" {
		if err := movePlane(p.Home, keepIn); err != nil {
			return fmt.Errorf("the hosts are deleted, but the management plane stays in %s, "+
				"since it holds keys and cannot be moved: %w; copy that directory to a safe place, and then delete it", p.Home.Plane(), err)
		}
	}
	for _, path := range []string{p.Home.Simulated(), p.Home.ServerLock(), p.Home.Plane()} {
		err = errors.Join(err, os.RemoveAll(path))
	}
	_ = os.Remove(string(p.Home))
	return err
}

func movePlane(from, to home.Dir) error {
	if err := os.Mkdir(string(to), 0o700); err != nil {
		return err
	}
	if err := os.Rename(from.Plane(), to.Plane()); err != nil {
		return errors.Join(err, os.Remove(string(to)))
	}
	return nil
}
