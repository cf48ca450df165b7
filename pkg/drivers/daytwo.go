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
	// Operate takes the next step of an operation, and does all that Update does. It is
	// done once the operation is, and stays so for that ID. ErrInvalidConfig ends it as failed.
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
	// Snapshot takes one with that name, unless there is one.
	Snapshot(ctx context.Context, r Request, name string) (Progress, error)
	// DeleteSnapshot deletes all copies of one.
	DeleteSnapshot(ctx context.Context, r Request, name string) error
}

// SnapshotConfig is a Cluster's spec.snapshots with its Secrets resolved.
type SnapshotConfig struct {
	v1.Snapshots
	Key       string `json:"key,omitempty"`
	AccessKey string `json:"accessKey,omitempty"`
	SecretKey string `json:"secretKey,omitempty"`
}

// Budget is what a machine's pool allows of work in place.
type Budget struct {
	// Pool is empty for a machine that is in none.
	Pool string
	// MaxUnavailable is at least 1.
	MaxUnavailable int
	// Replace leaves a new version to the machine's replacement.
	Replace bool
	// Hooks names the preDrain hooks that hold its drain.
	Hooks []string
	// NoDrain skips the drain, and DrainTimeout, if set, ends it.
	NoDrain      bool
	DrainTimeout time.Duration
}

// Issuer is an Engine that gives out credentials which end by themselves.
type Issuer interface {
	// Issue returns a client certificate and its key, as PEM. It changes nothing, and needs of the request only Cluster and State.
	Issue(ctx context.Context, r Request, identity Identity) (cert, key []byte, err error)
}

// Identity is whom a credential is for.
type Identity struct {
	User     string
	Groups   []string
	Lifetime time.Duration
}
