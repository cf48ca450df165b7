package simulation

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/statefile"
)

// save brings a cluster's files up to date. Without write it only notes what they hold.
func (w *World) save(c *guarded, write bool) (err error) {
	wanted := map[string]bool{}
	if len(c.Machines) > 0 || c.Hosted {
		// The cluster goes first, since a machine without one would not be read.
		err = keep(c, filepath.Join(w.dir, "clusters", c.Ref.ID+".json"), c.Cluster, write, wanted)
	}
	for id, m := range c.Machines {
		summary := *m
		// The count of plans stands for the plan, which is large.
		summary.Plan = nil
		path := filepath.Join(w.dir, "machines", id+".json")
		if wanted[path] = true; c.written[path] != fingerprint(summary) {
			err = errors.Join(err, keep(c, path, m, write, wanted))
			c.written[path] = fingerprint(summary)
		}
	}
	for path := range c.written {
		if !wanted[path] {
			delete(c.written, path)
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func keep[T any](c *guarded, path string, state T, write bool, wanted map[string]bool) error {
	wanted[path] = true
	now := fingerprint(state)
	if write && c.written[path] != now {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), statefile.Write(path, formatVersion, state)); err != nil {
			return err
		}
	}
	c.written[path] = now
	return nil
}

func fingerprint[T any](state T) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(state)
	return fmt.Sprintf("%x", hash.Sum(nil))
}
