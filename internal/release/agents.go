package release

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/atomicfile"
	"slipway.dev/slipway/internal/blobs"
)

// Agent is a Slipway program for Linux, kept for the nodes that run it.
type Agent struct {
	FormatVersion int    `json:"formatVersion"`
	Version       string `json:"version"`
	Arch          string `json:"arch"`
	SHA256        string `json:"sha256"`
}

// AddAgent stores a copy of a Slipway program as the agent of that version.
func (c *Cache) AddAgent(program, version string) (Agent, error) {
	file, err := elf.Open(program)
	if err != nil {
		return Agent{}, fmt.Errorf("%s is not a Linux program: %w", program, err)
	}
	arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
	if err := errors.Join(file.Close(), CheckArch(arch)); err != nil {
		return Agent{}, fmt.Errorf("%s: %w", program, err)
	}
	agent := Agent{FormatVersion: FormatVersion, Version: version, Arch: arch}
	if agent.SHA256, _, err = c.Blobs().PutFile(program); err != nil {
		return Agent{}, fmt.Errorf("keep a copy of %s in %s: %w", program, c.dir, err)
	}
	text, err := json.Marshal(agent)
	if err != nil {
		return Agent{}, err
	}
	if err := os.MkdirAll(filepath.Join(c.dir, "agents"), 0o755); err != nil {
		return Agent{}, err
	}
	return agent, atomicfile.Write(filepath.Join(c.dir, "agents", agent.SHA256+".json"), text, 0o644)
}

// Agent finds an agent by its version or SHA-256. Given the digest of one
// architecture's program, it finds that version's program for another.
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
	return Agent{}, fmt.Errorf("the agent %s for %s is %w", wanted, arch, ErrNotCached)
}
