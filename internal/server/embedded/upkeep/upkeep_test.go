package upkeep_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/boot"
	"slipway.dev/slipway/internal/server/embedded/inventory"
	"slipway.dev/slipway/internal/server/embedded/upkeep"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// newKeeper looks after the tests' plane, with a state directory, a clock and a stand-in for systemd of its own.
func newKeeper(e *testenv.Env) (keeper *upkeep.Keeper, advance func(time.Duration)) {
	plane, bin := embedded.Plane{Home: home.Dir(e.T.TempDir())}, e.T.TempDir()
	e.Must(os.MkdirAll(plane.LogDir(), 0o700))
	e.Must(os.MkdirAll(filepath.Dir(plane.BackupKey()), 0o700))
	e.Must(os.Symlink(e.Kubeconfig, plane.Home.Kubeconfig()))
	e.Must(os.WriteFile(filepath.Join(bin, "systemctl"), []byte("#!/bin/sh\n"), 0o755))
	e.T.Setenv("PATH", bin)
	var ahead atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	unit := &boot.Unit{Home: string(plane.Home), Dir: e.T.TempDir(), Systemd: bin}
	return &upkeep.Keeper{Plane: plane, Unit: unit, Now: now}, func(d time.Duration) { ahead.Add(int64(d)) }
}

func wantBackups(keeper *upkeep.Keeper, want int) error {
	times, err := upkeep.Backups(keeper.Plane).List()
	if err == nil && len(times) != want {
		err = fmt.Errorf("there are %d backups, want %d", len(times), want)
	}
	return err
}

func TestAnUnchangedPlaneIsBackedUpOnScheduleAndAFailureIsReported(t *testing.T) {
	e := testenv.Namespace(t)
	keeper, advance := newKeeper(e)
	for _, c := range []struct {
		after time.Duration
		want  int
	}{{0, 1}, {time.Hour, 1}, {upkeep.BackupInterval, 2}} {
		advance(c.after)
		keeper.Once(t.Context(), e.API)
		e.Must(wantBackups(keeper, c.want))
	}
	e.Must(os.Remove(keeper.Plane.BackupKey()))
	advance(upkeep.BackupInterval)
	keeper.Once(t.Context(), e.API)
	if finding := upkeep.BackupFinding(keeper.Plane); !strings.Contains(finding.Problem, "is missing") {
		t.Errorf("%+v", finding)
	}
}

func TestAClusterElsewhereFromAnyClientBringsABackupAndAUnit(t *testing.T) {
	e := testenv.Namespace(t)
	keeper, advance := newKeeper(e)
	e.Apply("Cluster", "here", "{controlPlane: {machine: {driver: sandbox}}}")
	keeper.Once(t.Context(), e.API)
	unitFile := filepath.Join(keeper.Unit.Dir, keeper.Unit.Name())
	if _, err := os.Stat(unitFile); err == nil {
		t.Fatal("a plane with only local clusters starts at boot")
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan struct{})
	advance(upkeep.BackupInterval)
	go func() {
		defer close(ended)
		keeper.Run(ctx)
	}()
	defer func() {
		stop()
		<-ended
	}()
	await.Nil(t, func() error { return wantBackups(keeper, 2) })

	e.Apply("Cluster", "far", "{controlPlane: {machine: {driver: ssh}}}")
	await.Nil(t, func() error { _, err := os.Stat(unitFile); return err })
	await.Nil(t, func() error { return wantBackups(keeper, 3) })
	noSystemd := boot.Unit{Systemd: filepath.Join(t.TempDir(), "absent")}
	if finding, _ := upkeep.BootFinding(ctx, keeper.Plane, noSystemd.Check); !strings.Contains(finding.Problem, "does not run systemd") {
		t.Errorf("%+v", finding)
	}
}

func TestOnlyKeysThatOutliveAClusterAreNeeded(t *testing.T) {
	e := testenv.New(t, nil)
	needed := func() string {
		managed, err := inventory.Read(t.Context(), e.API)
		e.Must(err)
		keys, err := managed.Keys(t.Context(), e.API)
		e.Must(err)
		return strings.Join(keys, "; ")
	}
	e.Apply("Cluster", "plain", "{controlPlane: {machine: {driver: simulated}}}")
	e.Await("plain", v1.ClusterReady, "")
	if got := needed(); got != "" {
		t.Errorf("with no bucket and no orphan: %s", got)
	}
	e.Stop()
	e.PutSecret("left", v1.SecretTypeSnapshotKey, map[string]string{v1.SnapshotKey: "x"})
	e.Patch("Cluster", "plain", "spec: {snapshots: {s3: {bucket: backups, credentialSecret: s3}}}")
	if got := needed(); !strings.Contains(got, "/left has a key of snapshots") || !strings.Contains(got, "/plain has snapshots in a bucket") {
		t.Errorf("got %s", got)
	}
}
