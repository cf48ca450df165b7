// Package kontainer runs a cluster driver that was written for Rancher as an engine. Such a driver's calls
// block until they are done, so each runs in the background, in a process of its own, and a step only looks at it.
package kontainer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/pkg/drivers"
)

const operationTimeout = 2 * time.Hour

// Turn is the permission to run one operation.
type Turn struct {
	Program pluginproc.Program
	Call    drivers.Call
	// Leave is called when the operation has ended.
	Leave func()
}

// Gate gives an operation its turn, or a drivers.RetryAfterError.
type Gate func(context.Context, drivers.Request) (Turn, error)

// Operations are the operations of one driver, whichever version of it began them.
type Operations struct {
	life      context.Context
	end       context.CancelFunc
	gate      Gate
	workloads workload.Source
	running   sync.WaitGroup
	// jobs maps a cluster's drivers.Ref to its *job, until the outcome of that is known to be stored.
	jobs sync.Map
}

// New returns the Operations of a driver, which end with ctx or Close.
func New(ctx context.Context, gate Gate, workloads workload.Source) *Operations {
	o := &Operations{gate: gate, workloads: workloads}
	o.life, o.end = context.WithCancel(ctx)
	return o
}

// Close interrupts the running operations.
func (o *Operations) Close() {
	o.end()
	o.running.Wait()
}

// verb is one of the driver's blocking calls.
type verb string

const (
	verbCreate verb = "create"
	verbUpdate verb = "update"
	verbCheck  verb = "check"
	verbRemove verb = "remove"
)

// job is one call. Its outcome may be read once done is closed.
type job struct {
	// id is that of the pending call, and options identifies what it was sent with.
	id, options string
	// done is nil until it has been started.
	done   chan struct{}
	record *pb.Record
	err    error
	// cut is true if the call was sent and nobody knows how far it got.
	cut bool
}

func (o *Operations) start(j *job, turn Turn, what verb, options *pb.Options, record *pb.Record, secrets []string) {
	j.done = make(chan struct{})
	secrets = slices.AppendSeq(secrets, maps.Values(turn.Call.Environment))
	o.running.Go(func() {
		defer close(j.done)
		defer turn.Leave()
		ctx, cancel := context.WithTimeout(o.life, operationTimeout)
		defer cancel()
		var hidden redact.Set
		hidden.Add(secrets...)
		defer func() { j.err = hidden.Error(j.err) }()
		j.err = with(ctx, turn, secrets, func(ctx context.Context, driver pb.DriverClient) (err error) {
			switch what {
			case verbCreate:
				j.record, err = driver.Create(ctx, &pb.Creation{Options: withRecord(options, record, false), Record: record})
			case verbUpdate:
				j.record, err = driver.Update(ctx, &pb.Change{Options: withRecord(options, record, true), Record: record})
			case verbCheck:
				j.record, err = driver.PostCheck(ctx, record)
			case verbRemove:
				_, err = driver.Remove(ctx, record)
			}
			if err != nil {
				// The driver's own errors come as Unknown.
				j.cut = status.Code(err) != codes.Unknown
				return plain(err)
			}
			if failure := j.record.GetFailure(); failure != "" {
				j.record.Failure = ""
				return errors.New(failure)
			}
			return nil
		})
	})
}
