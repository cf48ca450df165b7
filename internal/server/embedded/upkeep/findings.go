package upkeep

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/boot"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// problemFile holds, as text, why the last backup has failed. It exists only until one succeeds.
func problemFile(plane embedded.Plane) string {
	return filepath.Join(plane.LogDir(), "backup-failed.log")
}

func recordBackupProblem(plane embedded.Plane, problem error) error {
	if problem == nil {
		return os.RemoveAll(problemFile(plane))
	}
	return atomicfile.Write(problemFile(plane), []byte(problem.Error()), 0o600)
}

// BackupFinding says whether the last local backup has succeeded.
func BackupFinding(plane embedded.Plane) embedded.Finding {
	finding := embedded.Finding{Name: "local backups in " + plane.BackupDir()}
	if problem, err := os.ReadFile(problemFile(plane)); err == nil {
		finding.Problem, finding.Advice = "the last one failed: "+string(problem), true
		finding.Fix = "remove the cause, and the management plane tries again within a minute; until then use `slipway backup create`"
	}
	return finding
}

// BootFinding says whether a running management plane starts at boot, if it must. checkUnit is the unit's Check or Enable.
func BootFinding(ctx context.Context, plane embedded.Plane, checkUnit func(context.Context) error) (finding embedded.Finding, needed bool) {
	api, err := plane.Client()
	if err == nil {
		needed, err = mustStartAtBoot(ctx, api)
	}
	if !needed && err == nil {
		return finding, false
	}
	if err == nil {
		err = checkUnit(ctx)
	}
	finding.Name = "start at boot"
	if err == nil {
		return finding, true
	}
	problem, known := errors.AsType[*boot.Problem](err)
	if !known {
		problem = &boot.Problem{Cause: err.Error(), Fix: "remove the cause, and run `slipway up`"}
	}
	finding.Problem = "after a reboot, nothing repairs the clusters on other machines or renews their certificates: " + problem.Cause
	finding.Fix, finding.Advice = problem.Fix, true
	return finding, true
}
