package plugin

import (
	"context"
	"errors"
	"testing"

	"slipway.dev/slipway/internal/pluginwire"
	"slipway.dev/slipway/pkg/drivers"
)

// deleter records what it is asked to delete, and answers with its progress and error.
type deleter struct {
	progress drivers.Progress
	err      error
	cluster  drivers.Ref
	snapshot string
}

type snapshotDeleter struct {
	drivers.Engine
	drivers.Snapshotter
	record *deleter
}

func (d snapshotDeleter) DeleteSnapshot(_ context.Context, r drivers.Request, name string) error {
	d.record.cluster, d.record.snapshot = r.Cluster, name
	return d.record.err
}

type infrastructureDeleter struct {
	drivers.MachineDriver
	drivers.Infrastructure
	record *deleter
}

func (d infrastructureDeleter) DeleteInfrastructure(_ context.Context, r drivers.InfrastructureRequest) (drivers.Progress, error) {
	d.record.cluster = r.Cluster
	return d.record.progress, d.record.err
}

var shop = drivers.Ref{Namespace: "team", Name: "shop", ID: "1234"}

func TestTheDeletionOfASnapshotNamesItAndReportsItsFailure(t *testing.T) {
	for _, failure := range []error{nil, errors.New("the bucket is locked")} {
		record := &deleter{err: failure}
		request, err := pluginwire.PackRequest(t.Context(), drivers.Request{Cluster: shop})
		if err != nil {
			t.Fatal(err)
		}
		request.Snapshot = "monday"
		reply, err := (&engineServer{engine: snapshotDeleter{record: record}}).DeleteSnapshot(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := pluginwire.Step(reply); (err == nil) != (failure == nil) || record.cluster != shop || record.snapshot != "monday" {
			t.Errorf("the driver saw %+v, and the server %v", record, err)
		}
	}
}

func TestInfrastructureCountsAsDeletedOnlyWhenTheDriverSaysSo(t *testing.T) {
	for name, record := range map[string]*deleter{
		"deleted": {},
		"waiting": {progress: drivers.Progress{WaitingFor: "the load balancer"}},
		"failed":  {err: errors.New("the network is in use")},
	} {
		request := pluginwire.PackInfrastructureRequest(t.Context(), drivers.InfrastructureRequest{Cluster: shop})
		reply, err := (&machineServer{driver: infrastructureDeleter{record: record}}).DeleteInfrastructure(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		progress, err := pluginwire.Step(reply)
		if gone := err == nil && progress.Done(); gone != (name == "deleted") || record.cluster != shop {
			t.Errorf("%s: the driver saw %+v, and the server %+v, %v", name, record, progress, err)
		}
	}
}
