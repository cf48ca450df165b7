package simulation

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"slipway.dev/slipway/internal/text/jsonhash"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/sys/statefile"
)

// A cluster's file holds only the Nodes that have no machine, so that it stays small.
const formatVersion = 2

// machineFile is what a machine's file holds.
type machineFile struct {
	Machine
	Node *corev1.Node `json:"node,omitempty"`
}

// fingerprint skips the node config, which is large. Applies changes whenever the node config does.
func (f machineFile) fingerprint() jsonhash.Digest {
	f.NodeConfig = nil
	return jsonhash.Of(f)
}

func (w *World) read() error {
	err := readAll(filepath.Join(w.dir, "clusters"), func(c *Cluster) {
		c.Machines = map[string]*Machine{}
		w.clusters[c.Ref.ID] = &guarded{Cluster: c, written: map[string]jsonhash.Digest{"": jsonhash.Of(c)}}
	})
	err = errors.Join(err, readAll(filepath.Join(w.dir, "machines"), func(f machineFile) {
		if c := w.clusters[f.Cluster.ID]; c != nil {
			c.Machines[f.Ref.ID] = &f.Machine
			c.written[f.Ref.ID] = f.fingerprint()
			if f.Node != nil {
				c.Nodes[f.Ref.Name] = f.Node
				// Files from the first release lack this field.
				f.Registered = true
			}
		}
	}))
	for _, c := range w.clusters {
		c.index()
	}
	return err
}

func readAll[T any](dir string, use func(T)) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			item, err := statefile.Read[T](filepath.Join(dir, entry.Name()), formatVersion)
			if err != nil {
				return err
			}
			use(item)
		}
	}
	return err
}

// save updates the files of a cluster and of the given machines, and removes those of deleted machines.
func (w *World) save(c *guarded, ids []string) (err error) {
	own := *c.Cluster
	own.Nodes = map[string]*corev1.Node{}
	for name, node := range c.Nodes {
		if c.named[name] == nil {
			own.Nodes[name] = node
		}
	}
	path, wanted := filepath.Join(w.dir, "clusters", c.Ref.ID+".json"), len(c.Machines) > 0 || c.Hosted
	// A machine's file is ignored without its cluster's file, so that is written first and removed last.
	if wanted {
		err = keep(c, "", path, own, jsonhash.Of(own))
	}
	for _, id := range ids {
		path := filepath.Join(w.dir, "machines", id+".json")
		if m := c.Machines[id]; m != nil {
			file := machineFile{*m, c.Nodes[m.Ref.Name]}
			err = errors.Join(err, keep(c, id, path, file, file.fingerprint()))
		} else {
			err = errors.Join(err, c.drop(id, path))
		}
	}
	if !wanted {
		err = errors.Join(err, c.drop("", path))
	}
	return err
}

func keep[T any](c *guarded, id, path string, state T, now jsonhash.Digest) error {
	was, exists := c.written[id]
	if was == now {
		return nil
	}
	if !exists {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
	}
	if err := statefile.WriteUnsynced(path, formatVersion, state); err != nil {
		return err
	}
	c.written[id] = now
	return nil
}

func (c *guarded) drop(id, path string) error {
	if _, exists := c.written[id]; !exists {
		return nil
	}
	delete(c.written, id)
	return os.Remove(path)
}
