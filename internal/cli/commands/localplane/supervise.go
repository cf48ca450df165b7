package localplane

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/boot"
	"slipway.dev/slipway/internal/server/embedded/upkeep"
	"slipway.dev/slipway/internal/sys/home"
)

func planeCommand() *cobra.Command {
	hidden := func(use, short string, run func(embedded.Plane, context.Context) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := home.Find()
			if err != nil {
				return err
			}
			logrus.SetLevel(logrus.InfoLevel)
			return run(embedded.Plane{Home: dir}, cmd.Context())
		}}
	}
	cmd := hidden("plane", "Keep the embedded management plane's processes running", func(plane embedded.Plane, ctx context.Context) error {
		keeper := &upkeep.Keeper{Plane: plane, Now: time.Now}
		if boot.Wanted() {
			keeper.Unit = new(boot.For(plane))
		}
		cache, err := release.DefaultCache()
		if err != nil {
			return err
		}
		return plane.Supervise(ctx, func(ctx context.Context) {
			go upkeep.KeepBinaries(ctx, plane, cache)
			keeper.Run(ctx)
		})
	})
	cmd.AddCommand(hidden("resume", "Start the embedded management plane as it was last started", embedded.Plane.Resume))
	return cmd
}

// upkeepFindings reports on a running management plane's backups and its start at boot. checkUnit is boot.Unit's Check or Enable.
func upkeepFindings(ctx context.Context, plane embedded.Plane, checkUnit func(boot.Unit, context.Context) error) []embedded.Finding {
	findings := []embedded.Finding{upkeep.BackupFinding(plane)}
	if !boot.Wanted() {
		return findings
	}
	finding, needed := upkeep.BootFinding(ctx, plane, func(ctx context.Context) error { return checkUnit(boot.For(plane), ctx) })
	if needed {
		findings = append(findings, finding)
	}
	return findings
}

// arrangeUpkeep has the embedded management plane start at boot if it must, and warns of what cannot be arranged.
func (c commands) arrangeUpkeep(ctx context.Context) {
	dir, err := home.Find()
	if err != nil || c.flags.Named() {
		return
	}
	for _, finding := range upkeepFindings(ctx, embedded.Plane{Home: dir}, boot.Unit.Enable) {
		if finding.Problem != "" {
			c.ui.Tell("Warning: %s: %s. To fix it, %s.", finding.Name, finding.Problem, finding.Fix)
		}
	}
}
