package drivers

import "context"

// SnapshotReplicator is a Snapshotter that keeps several copies of each snapshot.
type SnapshotReplicator interface {
	// ReplicateSnapshots takes the next step towards the copies that are missing. It is called while an Observation
	// has SnapshotCopiesDue. A copy that fails is the Observation's Warning.
	ReplicateSnapshots(ctx context.Context, r Request) (Progress, error)
}
