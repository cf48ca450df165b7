package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/controllers/machinedeployment"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) rollout() *cobra.Command {
	cmd := &cobra.Command{Use: "rollout", Short: "Follow and steer the replacement of a group's machines", Long: "Follow and steer the replacement of a group's machines.\n\n" + groupUsage}
	add := func(name, short string, run func(context.Context, group) error) *cobra.Command {
		sub := &cobra.Command{Use: name + " CLUSTER POOL", Short: short, Long: short + ".\n\n" + groupUsage, Args: cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster}
		limited := timeoutFlag(sub, 0)
		sub.RunE = func(_ *cobra.Command, args []string) error {
			ctx, cancel := limited()
			defer cancel()
			g, err := a.findGroup(ctx, args)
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
			result, err := a.commit(ctx, p)
			if err == nil {
				a.report(g, done, result)
			}
			return err
		})
		a.yesFlag(sub)
		return sub
	}
	var format *output.Format
	var revision *int
	add("status", "Wait until the rollout is complete", func(ctx context.Context, g group) error {
		err := a.awaitGroup(ctx, g)
		if err == nil {
			a.say("%s is rolled out", g.String())
		}
		return err
	})
	format = output.AddFlag(add("history", "List a pool's revisions", func(ctx context.Context, g group) error { return a.history(ctx, g, *format) }))
	revision = addChange("undo", "Go back to an earlier revision of a pool", "rolled back", func(ctx context.Context, g group) (*service.Proposal, error) {
		return proposeUndo(ctx, g, *revision)
	}).Flags().Int("to-revision", 0, "the revision to go back to (default the one before)")
	addChange("restart", "Replace all machines", "restarted", func(ctx context.Context, g group) (*service.Proposal, error) {
		return serviceOf(g.to).Restart(ctx, g.Group)
	})
	addChange("pause", "Hold the rollout; a pool still scales", "paused", func(ctx context.Context, g group) (*service.Proposal, error) {
		return serviceOf(g.to).Pause(ctx, g.Group, true)
	})
	addChange("resume", "Let a paused rollout go on", "resumed", func(ctx context.Context, g group) (*service.Proposal, error) {
		return serviceOf(g.to).Pause(ctx, g.Group, false)
	})
	return cmd
}

// revisions returns a pool's MachineSets, oldest first.
func revisions(ctx context.Context, g group) ([]v1.MachineSet, error) {
	if !g.IsPool() {
		return nil, exit.Usage(errors.New("a control plane keeps no revisions; edit its Cluster"))
	}
	all, err := g.to.MachineSets(g.to.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + g.Object.GetLabels()[v1.LabelCluster]})
	if err != nil {
		return nil, err
	}
	sets := slices.DeleteFunc(all.Items, func(set v1.MachineSet) bool { return !metav1.IsControlledBy(&set, g.Object) })
	slices.SortFunc(sets, func(a, b v1.MachineSet) int {
		return cmp.Compare(machinedeployment.Revision(&a), machinedeployment.Revision(&b))
	})
	return sets, nil
}

func (a *app) history(ctx context.Context, g group, format output.Format) error {
	sets, err := revisions(ctx, g)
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
	for _, set := range sets {
		e := entry{machinedeployment.Revision(&set), set.Name, set.Status.Replicas, set.Spec.Template.Spec.MachineConfig}
		entries, rows = append(entries, e), append(rows, []string{
			strconv.Itoa(e.Revision), e.MachineSet, fmt.Sprint(e.Machines), duration.HumanDuration(time.Since(set.CreationTimestamp.Time)),
			e.Machine.Driver, string(driverargs.Config(e.Machine.Config)),
		})
	}
	if format.Structured() {
		return output.Encode(a.stdout, format, entries)
	}
	return output.Table(a.stdout, []string{"REVISION", "MACHINESET", "MACHINES", "AGE", "DRIVER", "CONFIG"}, rows)
}

// proposeUndo finds a revision of a pool, which for 0 is the latest that differs from the current one.
func proposeUndo(ctx context.Context, g group, revision int) (*service.Proposal, error) {
	sets, err := revisions(ctx, g)
	if err != nil {
		return nil, err
	}
	pool, err := g.to.MachineDeployments(g.to.Namespace).Get(ctx, g.Object.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	slices.Reverse(sets)
	i := slices.IndexFunc(sets, func(set v1.MachineSet) bool {
		return machinedeployment.Revision(&set) == revision || revision == 0 && machinegroup.Hash(set.Spec.Template) != machinegroup.Hash(pool.Spec.Template)
	})
	if i < 0 {
		return nil, fmt.Errorf("%s has no such revision to go back to; see `%s`", g, remedy.Command(g.to.Namespace, "rollout", "history", g.Object.GetName()))
	}
	return serviceOf(g.to).Undo(ctx, g.Group, sets[i].Spec.Template)
}
