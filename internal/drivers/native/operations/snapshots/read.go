package snapshots

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
)

// ReadResult is the result of reading a snapshot. Err is fs.ErrNotExist if no machine that answers has it, nor the bucket.
type ReadResult struct {
	Snapshot *snapshot.Reader
	Err      error
}

// Consumer reads the content of a snapshot.
type Consumer func(context.Context, io.Reader) (*snapshot.Reader, error)

// source hands the content of a named snapshot to a function.
type source func(context.Context, string, func(io.Reader) error) error

// Read hands a snapshot to use, from one place after another until use accepts it. That continues between steps, under the name job.
func (s Store) Read(ctx context.Context, job, name string, use Consumer) (result ReadResult, ended bool) {
	c, reads := s.Cluster, &s.Background.reads
	job = c.Request.Cluster.String() + c.Request.Cluster.ID + job
	if !reads.Has(job) {
		var sources []source
		for _, n := range s.askEtcdMachines(ctx) {
			if n.HasSnapshot(name) {
				sources = append(sources, n.Conn.ReadSnapshot)
			}
		}
		if bucket := bucketOf(c); bucket != nil {
			sources = append(sources, decrypting(*bucket, Keys(c)))
		}
		reads.Start(job, func() ReadResult { return readFirst(context.WithoutCancel(ctx), sources, name, use) })
	}
	return reads.Collect(job, agents.Moment)
}

func readFirst(ctx context.Context, sources []source, name string, use Consumer) ReadResult {
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	last := ReadResult{Err: fs.ErrNotExist}
	for _, from := range sources {
		var read *snapshot.Reader
		err := from(ctx, name, func(content io.Reader) (err error) {
			read, err = use(ctx, content)
			return err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			last = ReadResult{read, err}
		}
		if err == nil {
			break
		}
	}
	return last
}

// decrypting reads snapshots from a bucket in the form that machines keep.
func decrypting(bucket snapshot.Bucket, keys []string) source {
	return func(ctx context.Context, name string, use func(io.Reader) error) error {
		return bucket.Read(ctx, name, func(stored io.Reader) error {
			opened, err := snapshot.Open(stored)
			if err != nil {
				return err
			}
			content := opened.Decrypted(keys...)
			defer func() { _ = content.Close() }()
			return use(content)
		})
	}
}
