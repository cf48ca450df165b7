package drivers

import (
	"context"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Planner is an Engine that can say what an Update would do.
type Planner interface {
	// Plan changes nothing. The request's version may be several minor versions ahead.
	Plan(ctx context.Context, r Request) ([]v1.Action, error)
}

// Operator is an Engine that carries out Operations.
type Operator interface {
	// Operate takes the next step of an operation, and does all that Update does. Its progress is
	// done once the operation has finished, and stays done for that ID. ErrInvalidConfig fails the operation.
	Operate(ctx context.Context, r Request, operation Operation) (Result, error)
}

// Operation is one request to an Operator.
type Operation struct {
	ID string
	v1.OperationSpec
	// SnapshotKey is the value of its KeySecret, if it names one.
	SnapshotKey string
}

// Snapshotter is an Engine that keeps snapshots, which Observe lists.
type Snapshotter interface {
	// Snapshot takes a snapshot with that name, unless it exists.
	Snapshot(ctx context.Context, r Request, name string) (Progress, error)
	// DeleteSnapshot deletes all copies of a snapshot.
	DeleteSnapshot(ctx context.Context, r Request, name string) error
}

// SnapshotConfig is a Cluster's spec.snapshots with its Secrets resolved.
type SnapshotConfig struct {
	v1.Snapshots
	Key       string `json:"key,omitempty"`
	AccessKey string `json:"accessKey,omitempty"`
	SecretKey string `json:"secretKey,omitempty"`
}

// Budget says how much disruption a machine's pool allows for changes that are made in place.
type Budget struct {
	// Pool is empty for a machine that is in none.
	Pool string
	// MaxUnavailable is at least 1.
	MaxUnavailable int
	// Replace leaves a new version to the machine's replacement.
	Replace bool
	// Hooks names the preDrain hooks that block the machine's drain.
	Hooks []string
	// NoDrain skips the drain, and DrainTimeout, if set, limits how long it may take.
	NoDrain      bool
	DrainTimeout time.Duration
}

// Issuer is an Engine that issues credentials which expire.
// It is for built-in drivers only. A plugin returns a kubeconfig in Result.Access, and renews it in Maintain.
type Issuer interface {
	// Issue returns a client certificate and its key, as PEM. It changes nothing, and reads only the request's Cluster and State.
	Issue(ctx context.Context, r Request, identity Identity) (cert, key []byte, err error)
}

// Identity is whom a credential is for.
type Identity struct {
	User     string
	Groups   []string
	Lifetime time.Duration
}
