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
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/controllers/fleet"
	"slipway.dev/slipway/internal/controllers/machinedeployment"
	"slipway.dev/slipway/internal/driverargs"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) rollout() *cobra.Command {
	cmd := &cobra.Command{Use: "rollout", Short: "Follow and steer the replacement of a group's machines", Long: "Follow and steer the replacement of a group's machines.\n\n" + groupUsage}
	add := func(name, short, done string, run func(context.Context, group) error) *cobra.Command {
		sub := &cobra.Command{Use: name + " CLUSTER POOL", Short: short, Long: short + ".\n\n" + groupUsage, Args: cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster}
		limited := timeoutFlag(sub, 0)
		if name != "status" && name != "history" {
			a.yesFlag(sub)
		}
		sub.RunE = func(_ *cobra.Command, args []string) error {
			ctx, cancel := limited()
			defer cancel()
			g, err := a.findGroup(ctx, args)
			if g.OfEngine && name != "status" {
				err = fmt.Errorf("the engine of cluster %s runs that pool, and rolls it out itself", g.Cluster)
			}
			if err == nil {
				err = run(ctx, g)
			}
			if err == nil && done != "" {
				a.say("%s %s", g.String(), done)
			}
			return err
		}
		cmd.AddCommand(sub)
		return sub
	}
	var format *output.Format
	var revision *int
	add("status", "Wait until the rollout is complete", "is rolled out", a.awaitGroup)
	format = output.AddFlag(add("history", "List a pool's revisions", "", func(ctx context.Context, g group) error { return a.history(ctx, g, *format) }))
	revision = add("undo", "Go back to an earlier revision of a pool", "rolled back", func(ctx context.Context, g group) error { return a.undo(ctx, g, *revision) }).
		Flags().Int("to-revision", 0, "the revision to go back to (default the one before)")
	add("restart", "Replace all machines", "restarted", func(ctx context.Context, g group) error {
		patch := fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, v1.AnnotationRestartedAt, time.Now().UTC().Format(time.RFC3339Nano))
		return a.committer(ctx)(serviceOf(g.to).PatchGroup(ctx, g.Group, patch))
	})
	add("pause", "Hold the rollout; a pool still scales", "paused", func(ctx context.Context, g group) error {
		return a.committer(ctx)(serviceOf(g.to).Pause(ctx, g.Group, true))
	})
	add("resume", "Let a paused rollout go on", "resumed", func(ctx context.Context, g group) error {
		return a.committer(ctx)(serviceOf(g.to).Pause(ctx, g.Group, false))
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

// undo puts back how machines are made. What changes in place has no revisions, and stays.
func (a *app) undo(ctx context.Context, g group, revision int) error {
	sets, err := revisions(ctx, g)
	if err != nil {
		return err
	}
	pools := g.to.MachineDeployments(g.to.Namespace)
	pool, err := pools.Get(ctx, g.Object.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	slices.Reverse(sets)
	i := slices.IndexFunc(sets, func(set v1.MachineSet) bool {
		return machinedeployment.Revision(&set) == revision || revision == 0 && fleet.Hash(set.Spec.Template) != fleet.Hash(pool.Spec.Template)
	})
	if i < 0 {
		return fmt.Errorf("%s has no such revision to go back to; see `slipway rollout history`", g)
	}
	old := sets[i].Spec.Template
	restore := func(config *v1.MachineConfig) {
		if config.Driver != old.Spec.Driver {
			config.CredentialSecret = old.Spec.CredentialSecret
		}
		config.Driver, config.Config, config.Bootstrap = old.Spec.Driver, old.Spec.Config, old.Spec.Bootstrap
	}
	var spec *service.Proposal
	if g.Cluster != "" {
		spec, err = serviceOf(g.to).EditGroup(ctx, g.Group, func(pool *v1.Pool, _ *v1.ControlPlanePool) error { restore(&pool.Machine); return nil })
		if err == nil {
			err = a.consent(ctx, spec, false)
		}
		if err != nil {
			return err
		}
	}
	// The pool goes first and in one write, so that no revision arises between the two.
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pool, err := pools.Get(ctx, pool.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		template := &pool.Spec.Template
		restore(&template.Spec.MachineConfig)
		template.Spec.Roles, template.Spec.Zone = old.Spec.Roles, old.Spec.Zone
		template.Metadata.Annotations = fleet.Replace(template.Metadata.Annotations, []string{v1.AnnotationRestartedAt}, nil)
		if at, restarted := old.Metadata.Annotations[v1.AnnotationRestartedAt]; restarted {
			template.Metadata.Annotations[v1.AnnotationRestartedAt] = at
		}
		_, err = pools.Update(ctx, pool, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	})
	if err == nil && spec != nil {
		_, err = spec.Commit(ctx)
	}
	return err
}
