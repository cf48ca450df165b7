package pools

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) rollout() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Watch and manage the rollout of a group's machines",
		Long:  "Watch and manage the rollout of a group's machines.\n\n" + groupUsage,
	}
	add := func(name, short string, run func(context.Context, group) error) *cobra.Command {
		sub := &cobra.Command{
			Use:               name + " CLUSTER POOL",
			Short:             short,
			Long:              short + ".\n\n" + groupUsage,
			Args:              cobra.RangeArgs(1, 2),
			ValidArgsFunction: c.flags.CompleteCluster,
		}
		limited := await.TimeoutFlag(sub, 0)
		sub.RunE = func(_ *cobra.Command, args []string) error {
			ctx, cancel := limited()
			defer cancel()
			g, err := c.findGroup(ctx, args)
			if err != nil {
				return err
			}
			if g.OfEngine && name != "status" {
				return fmt.Errorf("the engine of cluster %s runs that pool, and rolls it out itself", g.Cluster)
			}
			return run(ctx, g)
		}
		cmd.AddCommand(sub)
		return sub
	}
	addChange := func(name, short, done string, propose func(context.Context, group) (*service.Proposal, error)) *cobra.Command {
		sub := add(name, short, func(ctx context.Context, g group) error {
			p, err := propose(ctx, g)
			if err != nil {
				return err
			}
			result, err := consent.Commit(ctx, c.ui, p)
			if err == nil {
				c.report(g, done, result)
			}
			return err
		})
		c.ui.YesFlag(sub)
		return sub
	}
	var format *output.Format
	var revision *int
	add("status", "Wait until the rollout is complete", func(ctx context.Context, g group) error {
		err := c.awaitGroup(ctx, g)
		if err == nil {
			c.ui.Say("%s is rolled out", g.String())
		}
		return err
	})
	format = output.AddFlag(add("history", "List a pool's revisions", func(ctx context.Context, g group) error { return c.history(ctx, g, *format) }))
	revision = addChange("undo", "Roll a pool back to an earlier revision", "rolled back", func(ctx context.Context, g group) (*service.Proposal, error) {
		return g.to.Service().Groups().UndoTo(ctx, g.Group, *revision)
	}).Flags().Int("to-revision", 0, "the revision to roll back to (default the previous one)")
	addChange("restart", "Replace all machines", "restarted", func(ctx context.Context, g group) (*service.Proposal, error) {
		return g.to.Service().Groups().Restart(ctx, g.Group)
	})
	addChange("pause", "Pause the rollout; a pool still scales", "paused", func(ctx context.Context, g group) (*service.Proposal, error) {
		return g.to.Service().Groups().Pause(ctx, g.Group, true)
	})
	addChange("resume", "Resume a paused rollout", "resumed", func(ctx context.Context, g group) (*service.Proposal, error) {
		return g.to.Service().Groups().Pause(ctx, g.Group, false)
	})
	return cmd
}

func (c commands) history(ctx context.Context, g group, format output.Format) error {
	revisions, err := g.to.Service().Groups().Revisions(ctx, g.Group)
	if err != nil {
		return err
	}
	type entry struct {
		Revision   int              `json:"revision"`
		MachineSet string           `json:"machineSet"`
		Machines   int32            `json:"machines"`
		Machine    v1.MachineConfig `json:"machine"`
	}
	entries, rows := []entry{}, [][]string{}
	for _, revision := range revisions {
		set := revision.Set
		e := entry{revision.Number, set.Name, set.Status.Replicas, set.Spec.Template.Spec.MachineConfig}
		entries = append(entries, e)
		rows = append(rows, []string{
			strconv.Itoa(e.Revision), e.MachineSet, fmt.Sprint(e.Machines), duration.HumanDuration(time.Since(set.CreationTimestamp.Time)),
			e.Machine.Driver, string(driverargs.Config(e.Machine.Config)),
		})
	}
	if format.Structured() {
		return output.Encode(c.ui.Stdout, format, entries)
	}
	return output.Table(c.ui.Stdout, []string{"REVISION", "MACHINESET", "MACHINES", "AGE", "DRIVER", "CONFIG"}, rows)
}
