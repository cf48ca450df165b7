package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// Agent is a Slipway binary for Linux, cached for the nodes that run it.
type Agent struct {
	FormatVersion int    `json:"formatVersion"`
	Version       string `json:"version"`
	Arch          string `json:"arch"`
	SHA256        string `json:"sha256"`
}

// AddAgent stores a copy of a Slipway binary as the agent of that version.
func (c *Cache) AddAgent(program, version string) (Agent, error) {
	arch, err := archOf(program)
	if err != nil {
		return Agent{}, fmt.Errorf("%s is not a Linux binary: %w", program, err)
	}
	if err := CheckArch(arch); err != nil {
		return Agent{}, fmt.Errorf("%s: %w", program, err)
	}
	agent := Agent{FormatVersion: FormatVersion, Version: version, Arch: arch}
	if agent.SHA256, _, err = c.Blobs().PutFile(program); err != nil {
		return Agent{}, fmt.Errorf("keep a copy of %s in %s: %w", program, c.dir, err)
	}
	return agent, c.recordAgent(agent)
}

// HasAgent reports whether the cache still has an agent's record and binary.
func (c *Cache) HasAgent(agent Agent) bool {
	_, err := os.Stat(filepath.Join(c.dir, agentPath(agent)))
	return err == nil && c.Blobs().Has(agent.SHA256)
}

func agentPath(agent Agent) string { return path.Join("agents", agent.SHA256+".json") }

func (c *Cache) recordAgent(agent Agent) error {
	text, err := json.Marshal(agent)
	if err == nil {
		err = os.MkdirAll(filepath.Join(c.dir, "agents"), 0o755)
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(c.dir, agentPath(agent)), text, 0o644)
}

// importAgents adds the agents of a bundle or a directory, each checked against its digest.
func (c *Cache) importAgents(ctx context.Context, from string, isDir bool) error {
	walk := func(visit func(name string, content io.Reader) error) error {
		if !isDir {
			return walkTar(ctx, from, visit)
		}
		records, _ := filepath.Glob(filepath.Join(from, "*", "*"))
		for _, name := range records {
			if file, err := os.Open(name); err == nil {
				if err := errors.Join(visit(name, file), file.Close()); err != nil {
					return err
				}
			}
		}
		return nil
	}
	agents := map[string]Agent{}
	err := walk(func(name string, content io.Reader) error {
		var agent Agent
		if path.Base(path.Dir(name)) != "agents" || strings.HasPrefix(path.Base(name), ".") {
			return nil
		}
		if json.NewDecoder(io.LimitReader(content, maxManifestBytes)).Decode(&agent) != nil || agent.FormatVersion != FormatVersion || !blobs.Valid(agent.SHA256) {
			return fmt.Errorf("%s is not the record of an agent", name)
		}
		agents[agent.SHA256] = agent
		return nil
	})
	if err != nil || len(agents) == 0 {
		return err
	}
	err = walk(func(name string, content io.Reader) (err error) {
		if _, wanted := agents[path.Base(name)]; wanted {
			_, _, err = c.Blobs().Put(io.LimitReader(content, maxBlobBytes), path.Base(name))
		}
		return err
	})
	for _, agent := range agents {
		if err == nil && !c.Blobs().Has(agent.SHA256) {
			err = fmt.Errorf("it lacks the agent %s", agent.SHA256)
		} else if err == nil {
			err = c.recordAgent(agent)
		}
	}
	return err
}

// Agent finds an agent by its version or SHA-256. Given the digest of a binary for another architecture,
// it finds the binary of the same version for arch.
func (c *Cache) Agent(wanted, arch string) (Agent, error) {
	entries, err := os.ReadDir(filepath.Join(c.dir, "agents"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Agent{}, err
	}
	version := wanted
	var candidates []Agent
	for _, entry := range entries {
		var agent Agent
		text, err := os.ReadFile(filepath.Join(c.dir, "agents", entry.Name()))
		if err != nil || json.Unmarshal(text, &agent) != nil || !blobs.Valid(agent.SHA256) {
			continue
		}
		if agent.SHA256 == wanted && agent.Arch != arch {
			version = agent.Version
		}
		if agent.Arch == arch && c.Blobs().Has(agent.SHA256) {
			candidates = append(candidates, agent)
		}
	}
	for _, agent := range candidates {
		if agent.SHA256 == wanted || agent.Version == version {
			return agent, nil
		}
	}
	return Agent{}, fmt.Errorf("the agent %s for %s is %w; add Slipway's own binary for linux/%[2]s with `slipway release import`", version, arch, ErrNotCached)
}

// ReceiveAgent stores an agent binary that a node has sent, if it has that digest. A node belongs to a tenant,
// so the binary is recorded only under its digest, and no other cluster can get it by asking for a version.
func (c *Cache) ReceiveAgent(program io.Reader, digest string) error {
	if _, _, err := c.Blobs().Put(io.LimitReader(program, maxBlobBytes), digest); err != nil {
		return err
	}
	// The server may have added its own agent meanwhile, whose record has the version.
	if c.HasAgent(Agent{SHA256: digest}) {
		return nil
	}
	_, err := c.AddAgent(c.Blobs().Path(digest), digest)
	return err
}
