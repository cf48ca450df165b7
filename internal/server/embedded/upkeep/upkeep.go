// Package upkeep is what an embedded management plane does for itself in the background:
// it takes backups, and arranges to start at boot once it manages machines elsewhere.
package upkeep

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/backups"
	"slipway.dev/slipway/internal/server/embedded/boot"
	"slipway.dev/slipway/internal/server/embedded/inventory"
	"slipway.dev/slipway/internal/service/transfer"
	"slipway.dev/slipway/internal/text/jsonhash"
)

const (
	// BackupInterval is the longest time between two backups.
	BackupInterval = 12 * time.Hour
	// watchPeriod limits each watch, so that scheduled backups are taken and renewed certificates are loaded.
	watchPeriod = 15 * time.Minute
	// settleDelay is how long a backup waits after a change, so that it includes the writes that follow.
	settleDelay = 2 * time.Second
	// restFactor makes the pause after a backup that many times as long as the backup took, which matters to a large fleet.
	restFactor = 20
	// lastBackupTimeout limits the backup that is taken when the management plane stops.
	lastBackupTimeout = 20 * time.Second
)

// Backups returns the store of local backups.
func Backups(plane embedded.Plane) backups.Store {
	return backups.Store{Dir: plane.BackupDir(), KeyFile: plane.BackupKey()}
}

// Keeper maintains one embedded management plane.
type Keeper struct {
	Plane embedded.Plane
	// Unit is nil if the start at boot is left to the user.
	Unit *boot.Unit
	// Now returns the time.
	Now func() time.Time

	// digest identifies the content of the last backup, and takenAt is its time.
	digest  jsonhash.Digest
	takenAt time.Time
	// startsAtBoot is true once the unit has been enabled, and bootProblem is the last that was logged.
	startsAtBoot bool
	bootProblem  string
}

// Run works until ctx ends, and then takes a last backup if anything has changed.
func (k *Keeper) Run(ctx context.Context) {
	for pause(ctx, settleDelay) {
		if err := k.follow(ctx); err != nil && ctx.Err() == nil {
			logrus.WithError(err).Debug("The management plane cannot be watched")
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastBackupTimeout)
	defer cancel()
	if api, err := k.Plane.Client(); err == nil {
		_ = k.backUp(ctx, api)
	}
}

// follow acts on each change for one watchPeriod.
func (k *Keeper) follow(ctx context.Context) error {
	api, err := k.Plane.Client()
	if err != nil {
		return err
	}
	watching, stop := context.WithTimeout(ctx, watchPeriod)
	defer stop()
	changes, err := watchChanges(watching, api, stop)
	if err != nil {
		return err
	}
	for {
		started := time.Now()
		succeeded := k.Once(ctx, api)
		rest := max(settleDelay, restFactor*time.Since(started))
		var retry <-chan time.Time
		if !succeeded {
			retry = time.After(time.Minute)
		}
		select {
		case <-watching.Done():
			return nil
		case <-changes:
		case <-retry:
		}
		if !pause(watching, min(rest, 5*time.Minute)) {
			return nil
		}
	}
}

// Once does what is due now, and reports whether all of it has succeeded.
func (k *Keeper) Once(ctx context.Context, api *client.Client) bool {
	backupErr := k.backUp(ctx, api)
	if ctx.Err() != nil {
		return false
	}
	if backupErr != nil {
		logrus.WithError(backupErr).Error("The management plane has not been backed up")
	}
	bootErr := k.arrangeBoot(ctx, api)
	if bootErr != nil && bootErr.Error() != k.bootProblem {
		k.bootProblem = bootErr.Error()
		logrus.WithError(bootErr).Warn("The management plane will not start at boot")
	}
	return errors.Join(backupErr, recordBackupProblem(k.Plane, backupErr), bootErr) == nil
}

func (k *Keeper) backUp(ctx context.Context, api *client.Client) error {
	backup, err := transfer.Take(ctx, api)
	if err != nil {
		return err
	}
	digest := digestOf(backup)
	backup.TakenAt = k.Now().UTC().Truncate(time.Second)
	if digest == k.digest && backup.TakenAt.Sub(k.takenAt) < BackupInterval {
		return nil
	}
	if err := Backups(k.Plane).Add(backup); err != nil {
		return err
	}
	k.digest, k.takenAt = digest, backup.TakenAt
	return nil
}

// digestOf leaves out what changes all the time and can be rebuilt, which is every field of a status except the phase.
func digestOf(backup *transfer.Backup) jsonhash.Digest {
	var objects []*unstructured.Unstructured
	for _, object := range backup.Objects {
		lasting := object.DeepCopy()
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		lasting.Object["status"] = phase
		lasting.SetResourceVersion("")
		lasting.SetManagedFields(nil)
		objects = append(objects, lasting)
	}
	return jsonhash.Of(objects)
}

func (k *Keeper) arrangeBoot(ctx context.Context, api *client.Client) error {
	if k.Unit == nil || k.startsAtBoot {
		return nil
	}
	needed, err := mustStartAtBoot(ctx, api)
	if !needed {
		return err
	}
	err = k.Unit.Enable(ctx)
	k.startsAtBoot = err == nil
	return err
}

// mustStartAtBoot reports whether a management plane manages machines elsewhere, whose certificates only it renews.
func mustStartAtBoot(ctx context.Context, api *client.Client) (bool, error) {
	managed, err := inventory.Read(ctx, api)
	return err == nil && managed.ReachesElsewhere(builtin.Catalog()), err
}

// pause reports whether a time has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
