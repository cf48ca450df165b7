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
	// SnapshotReserve is the space, in bytes, that scheduled snapshots and their copies leave free on a host.
	SnapshotReserve = 256 << 20
	// HoldFile keeps the agent from changing the node's files while it exists.
	HoldFile = DataDir + "/hold"
	// LocalRestore is the prefix of the ID of a restore that root has started on the node itself.
	LocalRestore = "local-"
)

// Snapshots is what an etcd machine needs to take snapshots without the server.
type Snapshots struct {
	Origin snapshot.Origin `json:"origin"`
	// Sealed is the encrypted cluster state that goes into each snapshot. The node cannot decrypt it.
	Sealed    []byte `json:"sealed"`
	Schedule  string `json:"schedule,omitempty"`
	Retention int    `json:"retention,omitempty"`
	// Bucket is where older agents upload to, without encryption. It is no longer sent, and remains so that stored configs keep their hash.
	Bucket *snapshot.Bucket `json:"bucket,omitempty"`
	// Upload is sent only to an agent that reports EncryptsSnapshots.
	Upload *Upload `json:"upload,omitempty"`
}

// Policy says when snapshots are taken and which are kept.
func (s *Snapshots) Policy() snapshot.Policy {
	return snapshot.Policy{Schedule: s.Schedule, Retention: s.Retention}
}

// Upload says where an agent uploads the snapshots that it takes itself, and the passphrase that encrypts their database.
type Upload struct {
	Bucket     snapshot.Bucket `json:"bucket"`
	Passphrase string          `json:"passphrase"`
}

// Snapshot is a snapshot on a host's disk.
type Snapshot struct {
	snapshot.Manifest
	// Uploaded is true once it has been copied to S3.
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

// Reset is a host's part of a restore. It stops etcd and the control plane until a node config arrives whose Restored is the ID.
type Reset struct {
	ID string `json:"id"`
	// Wipe also moves the member's data aside.
	Wipe bool `json:"wipe,omitempty"`
	// Saved is true if a snapshot holds the data that is moved aside, so the next restore may delete that data.
	Saved bool `json:"saved,omitempty"`
	// Snapshot, if set, is restored as a single-member etcd cluster with this Name and PeerURL.
	Snapshot string `json:"snapshot,omitempty"`
	Name     string `json:"name,omitempty"`
	PeerURL  string `json:"peerURL,omitempty"`
}

// Drift is a file that the agent found changed or missing, and restored.
type Drift struct {
	Path string    `json:"path"`
	At   time.Time `json:"at"`
}
