package agentapi

import (
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
)

const (
	// EtcdDir holds an etcd member's data.
	EtcdDir = "/var/lib/etcd"
	// SnapshotDir holds its snapshots.
	SnapshotDir = DataDir + "/snapshots"
	// SnapshotReserve is the room, in bytes, that scheduled snapshots and copies leave free on a host.
	SnapshotReserve = 256 << 20
	// HoldFile keeps the agent from changing the node's files while it exists.
	HoldFile = DataDir + "/hold"
	// LocalRestore starts the ID of a restore that root on the node has made.
	LocalRestore = "local-"
)

// Snapshots is what an etcd machine needs to take snapshots with no server.
type Snapshots struct {
	Origin snapshot.Origin `json:"origin"`
	// Sealed goes into each one. The node has no key to it.
	Sealed    []byte `json:"sealed"`
	Schedule  string `json:"schedule,omitempty"`
	Retention int    `json:"retention,omitempty"`
	// Bucket is where agents of earlier releases upload to, without encryption. It is no longer sent, and stays so that stored plans keep their hash.
	Bucket *snapshot.Bucket `json:"bucket,omitempty"`
	// Upload is sent only to an agent that reports EncryptsSnapshots.
	Upload *Upload `json:"upload,omitempty"`
}

// Policy says when snapshots are taken and which are kept.
func (s *Snapshots) Policy() snapshot.Policy {
	return snapshot.Policy{Schedule: s.Schedule, Retention: s.Retention}
}

// Upload says where the snapshots that an agent takes on its own go, and what their database is encrypted with there.
type Upload struct {
	Bucket     snapshot.Bucket `json:"bucket"`
	Passphrase string          `json:"passphrase"`
}

// Snapshot is one that a host has.
type Snapshot struct {
	snapshot.Manifest
	// Uploaded is true once a copy has gone to S3.
	Uploaded bool `json:"uploaded,omitempty"`
}

// Manifests returns the manifests of those snapshots that belong to a cluster.
func Manifests(snapshots []Snapshot, clusterID string) (manifests []snapshot.Manifest) {
	for _, s := range snapshots {
		if s.ClusterID == clusterID {
			manifests = append(manifests, s.Manifest)
		}
	}
	return manifests
}

// SnapshotRequest asks for a snapshot.
type SnapshotRequest struct {
	Name    string `json:"name"`
	Trigger string `json:"trigger"`
	// NoUpload leaves the upload to the caller.
	NoUpload bool `json:"noUpload,omitempty"`
}

// Reset is a host's part in a restore. It stops etcd and the control plane until a plan comes whose Restored is the ID.
type Reset struct {
	ID string `json:"id"`
	// Wipe also moves the member's data aside.
	Wipe bool `json:"wipe,omitempty"`
	// Saved says that a snapshot has the data which is moved aside, so the next restore may delete it.
	Saved bool `json:"saved,omitempty"`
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
