package agentapi

import (
	"time"

	"slipway.dev/slipway/internal/snapshot"
)

const (
	// EtcdDir holds an etcd member's data.
	EtcdDir = "/var/lib/etcd"
	// SnapshotDir holds its snapshots.
	SnapshotDir = DataDir + "/snapshots"
	// HoldFile keeps the agent from changing the node's files while it exists.
	HoldFile = DataDir + "/hold"
	// LocalRestore starts the ID of a restore that root on the node has made.
	LocalRestore = "local-"
)

// Snapshots is what an etcd machine needs to take snapshots with no server.
type Snapshots struct {
	Origin snapshot.Origin `json:"origin"`
	// Sealed goes into each one. The node has no key to it.
	Sealed    []byte           `json:"sealed"`
	Schedule  string           `json:"schedule,omitempty"`
	Retention int              `json:"retention,omitempty"`
	Bucket    *snapshot.Bucket `json:"bucket,omitempty"`
}

// Snapshot is one that a host has.
type Snapshot struct {
	snapshot.Manifest
	// Uploaded is true once a copy has gone to S3.
	Uploaded bool `json:"uploaded,omitempty"`
}

// SnapshotRequest asks for a snapshot.
type SnapshotRequest struct {
	Name    string `json:"name"`
	Trigger string `json:"trigger"`
}

// Reset is a host's part in a restore. It stops etcd and the control plane until a plan comes whose Restored is the ID.
type Reset struct {
	ID string `json:"id"`
	// Wipe also moves the member's data aside.
	Wipe bool `json:"wipe,omitempty"`
	// Snapshot then makes that the data of a lone member with this Name and PeerURL.
	Snapshot string `json:"snapshot,omitempty"`
	Name     string `json:"name,omitempty"`
	PeerURL  string `json:"peerURL,omitempty"`
}

// Drift is a file that the agent found changed or missing, and put back.
type Drift struct {
	Path string    `json:"path"`
	At   time.Time `json:"at"`
}
