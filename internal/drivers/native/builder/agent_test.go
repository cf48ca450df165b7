package builder

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
)

// agentSource is a machine driver whose machines hand over their agent's binary, if they have one.
type agentSource struct {
	drivers.MachineDriver
	binary []byte
}

func (agentSource) Info() drivers.Info { return drivers.Info{Name: "source"} }

func (s agentSource) Model(drivers.Machine) agentapi.Agent { return readableAgent{binary: s.binary} }

type readableAgent struct {
	agentapi.Agent
	binary []byte
}

func (a readableAgent) ReadProgram(_ context.Context, receive func(io.Reader) error) error {
	if a.binary == nil {
		return errors.ErrUnsupported
	}
	return receive(bytes.NewReader(a.binary))
}

// realHosts is a machine driver whose machines get the Builder's own Binaries.
type realHosts struct{ drivers.MachineDriver }

func (realHosts) Info() drivers.Info { return drivers.Info{Name: "source"} }

// onlyNewAgent is a cache that has no agent but "new".
type onlyNewAgent struct{ Downloaded }

func (onlyNewAgent) Agent(version, _ string) (string, error) {
	if version != "new" {
		return "", release.ErrNotCached
	}
	return "new digest", nil
}

func TestAnAgentCanBeRolledBackByAServerThatNeverHadIt(t *testing.T) {
	old := []byte("the old agent")
	digest := fmt.Sprintf("%x", sha256.Sum256(old))
	for name, handedOver := range map[string][]byte{"it is copied first": old, "an agent that cannot be copied is replaced too": nil} {
		t.Run(name, func(t *testing.T) {
			cache, err := release.NewCache(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			n := &model.Node{NodeState: &model.NodeState{Facts: &agentapi.Facts{}, LockedAgent: "old", Agent: digest}}
			n.Runs.AgentSHA256 = digest
			n.Member.Driver = "source"
			cluster := &model.Cluster{State: &model.State{}}
			pool := &agents.Pool{Drivers: drivers.NewRegistry(), Releases: release.NewSupplier(t.Context(), cache, nil)}
			pool.Drivers.AddMachineDriver(agentSource{binary: handedOver})
			b := Builder{Cluster: cluster, Drivers: drivers.NewRegistry(), Binaries: onlyNewAgent{Downloaded{Agents: pool.For(cluster)}}}
			b.Drivers.AddMachineDriver(realHosts{})

			await.Nil(t, func() error {
				_, err := b.lockAgent(n, "new")
				return err
			})
			if n.Agent != "new digest" || cache.Blobs().Has(digest) != (handedOver != nil) {
				t.Errorf("the node has the agent %q, and the old one is cached: %t", n.Agent, cache.Blobs().Has(digest))
			}
			if got, err := b.lockAgent(n, "old"); got != digest || err != nil || n.PreviousAgent != "" {
				t.Errorf("the rollback gives %q and %v, and leaves %+v", got, err, n.NodeState)
			}
		})
	}
}

func TestANodeThatKeepsItsOldAgentNeverGetsTheNewBinaryInItsPlace(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("an agent must be a Linux binary")
	}
	cache, err := release.NewCache(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	digests := map[string]string{}
	for version, binary := range map[string]string{"old": "/bin/true", "new": "/bin/false"} {
		agent, err := cache.AddAgent(binary, version)
		if err != nil {
			t.Fatal(err)
		}
		digests[version] = agent.SHA256
	}
	cluster := &model.Cluster{State: &model.State{}}
	cluster.Request.Config.Pins = map[string]string{model.AgentKey: "new"}
	// This node has moved to the new agent, so it is no source for another.
	moved := &model.NodeState{Facts: &agentapi.Facts{Arch: runtime.GOARCH}, Shape: "joined", LockedAgent: "new", Agent: digests["new"]}
	cluster.Nodes = model.Nodes{{NodeState: moved}}
	pool := &agents.Pool{Drivers: drivers.NewRegistry(), Releases: release.NewSupplier(t.Context(), cache, nil)}
	b := Builder{Cluster: cluster, Drivers: drivers.NewRegistry(), Binaries: Downloaded{Agents: pool.For(cluster)}}
	b.Drivers.AddMachineDriver(realHosts{})
	for version, want := range map[string]string{"old": digests["old"], "new": digests["new"], "uncached": ""} {
		// A node forgets its build when a file that it needs is lost.
		n := &model.Node{NodeState: &model.NodeState{Facts: moved.Facts, LockedAgent: version}}
		n.Member.Driver = "source"
		if got, err := b.lockAgent(n, version); got != want || errors.Is(err, release.ErrNotCached) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", version, got, err, want)
		}
	}
}
