package native

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/etcdspace"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const stateVersion = 1

// state is what the engine remembers of a cluster.
type state struct {
	FormatVersion int             `json:"formatVersion"`
	PKI           *nodeconfig.PKI `json:"pki,omitempty"`
	Admin         pki.Pair        `json:"admin,omitzero"`
	// ServerName is what kubeconfigs ask the API server for, if not their URL's host.
	ServerName string `json:"serverName,omitempty"`
	// Network and CloudProvider are those that the cluster was founded with.
	Network       v1.Network       `json:"network,omitzero"`
	CloudProvider v1.CloudProvider `json:"cloudProvider,omitempty"`
	// Version is the last that reached every node.
	Version string `json:"version,omitempty"`
	// Target identifies what the plans are made from. It is stored before any node hears of it.
	Target string `json:"target,omitempty"`

	// Founder is the ID of the machine that starts etcd. EtcdID is set once it has.
	Founder string `json:"founder,omitempty"`
	EtcdID  uint64 `json:"etcdID,string,omitempty"`
	// Serving is true once an API server has been ready.
	Serving bool `json:"serving,omitempty"`

	// Generation and Restored go into the plans. Sealed identifies what the etcd machines put into snapshots.
	Generation int    `json:"generation,omitempty"`
	Restored   string `json:"restored,omitempty"`
	Sealed     string `json:"sealed,omitempty"`
	// SnapshotKeys are all the keys that snapshots have been taken under, oldest first.
	SnapshotKeys []string `json:"snapshotKeys,omitempty"`
	// ScheduleFrom is when the cluster was created, or when the engine last started an overdue snapshot.
	ScheduleFrom time.Time `json:"scheduleFrom,omitzero"`
	// Rolled is true from when a change restarts a node until it is applied or put back.
	Rolled bool `json:"rolled,omitempty"`
	// Each of these is set while such work is under way.
	Upgrade   *upgrade   `json:"upgrade,omitempty"`
	Restore   *restore   `json:"restore,omitempty"`
	Rotation  *rotation  `json:"rotation,omitempty"`
	Safeguard *safeguard `json:"safeguard,omitempty"`
	// EtcdSpace records the NOSPACE alarm and the latest defragmentation.
	EtcdSpace etcdspace.Record `json:"etcdSpace,omitzero"`
	// AppliedConfig identifies the last configuration that was applied in full. Any other is a change, which has a Verification.
	AppliedConfig string        `json:"appliedConfig,omitempty"`
	Verification  *verification `json:"verification,omitempty"`
	// Failing are the health checks that were failing at the last step, so that a restart of the server does not make the cluster Ready.
	Failing []health.Failure `json:"failing,omitempty"`
	// Finished lists the IDs of the latest operations that are done.
	Finished []string `json:"finished,omitempty"`
	// Nodes are by machine ID.
	Nodes map[string]*nodeState `json:"nodes,omitempty"`
	// Releases are those that nodes use, by digest.
	Releases map[string]*release.Manifest `json:"releases,omitempty"`

	// Objects lists all that may have been applied in the cluster, so that none is forgotten when it leaves the spec.
	Objects []workload.ObjectRef `json:"objects,omitempty"`
	// Retained says, by the key of each of those that is not to be pruned, why it is not.
	Retained map[string]string `json:"retained,omitempty"`
	// ObjectsApplied identifies the manifests that were last applied in full.
	ObjectsApplied string `json:"objectsApplied,omitempty"`
	// ObjectsSupplied identifies those whose add-ons were last applied ahead of their turn.
	ObjectsSupplied string `json:"objectsSupplied,omitempty"`
	// DNSApplied identifies the DNS configuration that was last applied.
	DNSApplied string `json:"dnsApplied,omitempty"`
	// RevertSystem is true while Slipway's own objects are those of a change that has failed its health checks.
	RevertSystem bool `json:"revertSystem,omitempty"`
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
	Lifetime time.Duration   `json:"lifetime,omitempty"`
	// Releases maps each version that it needs to a key of the state's.
	Releases map[string]string `json:"releases,omitempty"`
	AgentPin string            `json:"agentPin,omitempty"`
	Agent    string            `json:"agent,omitempty"`

	// EtcdPeers is set once etcd expects the member. EtcdVoted is true once it has been a voter, and so has data.
	EtcdPeers string `json:"etcdPeers,omitempty"`
	EtcdVoted bool   `json:"etcdVoted,omitempty"`

	// These are of the last plan that worked. They are empty until the node has joined.
	Shape       string            `json:"shape,omitempty"`
	Definitions map[string]string `json:"definitions,omitempty"`
	versions
	Pins    map[string]release.Pinned `json:"pins,omitempty"`
	Runs    v1.MachineVersions        `json:"runs,omitzero"`
	Expires time.Time                 `json:"expires,omitzero"`
	// DrainSince is when Slipway began to drain it. Maintenance keeps it drained until a person resumes it.
	DrainSince  time.Time `json:"drainSince,omitzero"`
	Maintenance bool      `json:"maintenance,omitempty"`
	// Sidelined is true while its API server is left out of the nodes' balancers.
	Sidelined bool `json:"sidelined,omitempty"`
	// ForReboot is true if it is in maintenance for a reboot, which ends with no person's help.
	ForReboot bool `json:"forReboot,omitempty"`
	// Rebooting is the BootID that it is to lose.
	Rebooting string `json:"rebooting,omitempty"`
	// OnlyCopy names a snapshot that no other machine had when this one last answered.
	OnlyCopy string `json:"onlyCopy,omitempty"`
	// HandOverSince is when it began to hand over its snapshots.
	HandOverSince time.Time `json:"handOverSince,omitzero"`
	repairState
	// DriftSeen is the time of the last repair that was reported.
	DriftSeen time.Time `json:"driftSeen,omitzero"`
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
