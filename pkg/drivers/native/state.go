package native

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/pki"
	"slipway.dev/slipway/internal/release"
	"slipway.dev/slipway/internal/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const stateVersion = 1

// state is what the engine remembers of a cluster.
type state struct {
	FormatVersion int           `json:"formatVersion"`
	PKI           *nodeplan.PKI `json:"pki,omitempty"`
	Admin         pki.Pair      `json:"admin,omitzero"`
	// Network is the one that the cluster was founded with.
	Network v1.Network `json:"network,omitzero"`
	// Version is the last that reached every node.
	Version string `json:"version,omitempty"`
	// Target identifies what the plans are made from. It is stored before any node hears of it.
	Target string `json:"target,omitempty"`

	// Founder is the ID of the machine that starts etcd. EtcdID is set once it has.
	Founder string `json:"founder,omitempty"`
	EtcdID  uint64 `json:"etcdID,string,omitempty"`
	// Serving is true once an API server has been ready.
	Serving bool `json:"serving,omitempty"`

	// Nodes are by machine ID.
	Nodes map[string]*nodeState `json:"nodes,omitempty"`
	// Releases are those that nodes use, by digest.
	Releases map[string]*release.Manifest `json:"releases,omitempty"`

	// Objects lists all that may have been applied in the cluster, so that none is forgotten when it leaves the spec.
	Objects []workload.ObjectRef `json:"objects,omitempty"`
	// ObjectsApplied identifies the manifests that were last applied in full.
	ObjectsApplied string `json:"objectsApplied,omitempty"`
	// ObjectsStuck is since when they have been refused for a reason that may pass.
	ObjectsStuck time.Time `json:"objectsStuck,omitzero"`
}

// nodeState is what the engine remembers of a machine.
type nodeState struct {
	Name    string    `json:"name"`
	Address string    `json:"address"`
	Roles   []v1.Role `json:"roles"`

	// These are fixed when they are first needed, so that nothing but the spec changes a plan.
	Facts    *agentapi.Facts `json:"facts,omitempty"`
	IssuedAt time.Time       `json:"issuedAt,omitzero"`
	Release  string          `json:"release,omitempty"`
	AgentPin string          `json:"agentPin,omitempty"`
	Agent    string          `json:"agent,omitempty"`

	// EtcdPeers is set once etcd expects the member. EtcdVoted is true once it has been a voter, and so has data.
	EtcdPeers string `json:"etcdPeers,omitempty"`
	EtcdVoted bool   `json:"etcdVoted,omitempty"`

	// Shape and Version are those of the last plan that worked. They are empty until the node has joined.
	Shape   string `json:"shape,omitempty"`
	Version string `json:"version,omitempty"`
	// Synced is true while the node is known to have its plan for the present Target.
	Synced bool `json:"synced,omitempty"`
	// SentAt is when the plan that it is working on was sent.
	SentAt time.Time `json:"sentAt,omitzero"`
}

func readState(text json.RawMessage) (*state, error) {
	s := &state{FormatVersion: stateVersion, Nodes: map[string]*nodeState{}, Releases: map[string]*release.Manifest{}}
	if len(text) == 0 {
		return s, nil
	}
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("the native engine's state is damaged: %w", err)
	}
	if s.FormatVersion > stateVersion {
		return nil, fmt.Errorf("the native engine's state has format version %d, and this Slipway reads up to %d; run a newer one", s.FormatVersion, stateVersion)
	}
	return s, nil
}

func digest[T any](value T) string {
	hash := sha256.New()
	// The values hold nothing that JSON cannot encode.
	_ = json.NewEncoder(hash).Encode(value)
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}
