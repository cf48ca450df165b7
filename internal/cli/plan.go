package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) plan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what applying some files would do, and change nothing",
		Long:  "Show what applying some files would do, and change nothing. With --api-url, Slipway's API makes the plan, and the right to read is enough.",
		Args:  cobra.NoArgs,
	}
	files, format, limited := filesFlag(cmd, true), output.AddFlag(cmd), timeoutFlag(cmd, 2*time.Minute)
	detailed := cmd.Flags().Bool("detailed-exitcode", false, "exit with 0 if nothing would change, 2 if something would, and 1 on any error")
	manager := cmd.Flags().String("field-manager", fieldManager, "who will apply the files, such as kustomize-controller; the fields that it has set and they leave out go")
	remote := remoteFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		plan, err := a.planFiles(ctx, *files, *manager, remote)
		if err == nil && format.Structured() {
			err = output.Encode(a.stdout, *format, plan)
		} else if err == nil {
			showChanges(a.stdout, plan.Changes)
			a.remark(plan)
		}
		switch {
		case !*detailed, err != nil:
			return err
		case len(plan.Changes) > 0:
			return exit.Usage(exit.ErrSaid)
		}
		return nil
	}
	return cmd
}

func (a *app) planFiles(ctx context.Context, files []string, manager string, remote *remote) (service.Plan, error) {
	if remote.named(a.flags) {
		return a.planRemotely(ctx, files, manager, remote)
	}
	to, documents, err := a.connectAndRead(ctx, files)
	if err != nil {
		return service.Plan{}, err
	}
	if err := keepHostKeys(ctx, to, documents); err != nil {
		return service.Plan{}, err
	}
	s := serviceOf(to)
	s.Manager = manager
	plan, err := s.PlanDocuments(ctx, documents)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w\nWith --api-url, a plan takes only the right to read", err)
	}
	return plan, err
}

func showChanges(w io.Writer, changes []preview.Change) {
	if len(changes) == 0 {
		printf(w, "Nothing would change.", nil)
	}
	for i, change := range changes {
		if i > 0 {
			printf(w, "", nil)
		}
		printf(w, "%s/%s%s", []string{strings.ToLower(change.Kind), change.Name, map[bool]string{true: " (new)"}[change.New]})
		for _, field := range change.Fields {
			switch {
			case field.From == "":
				printf(w, "  + %s: %s", []string{field.Path, field.To})
			case field.To == "":
				printf(w, "  - %s: %s", []string{field.Path, field.From})
			default:
				printf(w, "  ~ %s: %s -> %s", []string{field.Path, field.From, field.To})
			}
		}
		if change.Plan != nil {
			showPlan(w, change.Plan)
		}
	}
}

func showPlan(w io.Writer, plan *v1.Plan) {
	printf(w, "  Actions, in order (! interrupts or destroys something, or removes a guard):", nil)
	for i, action := range plan.Actions {
		mark, what := " ", action.Target
		switch {
		case action.Count > 0 && !strings.HasPrefix(what, "machine/"):
			what = fmt.Sprintf("%d machine(s) of %s", action.Count, what)
		case len(action.Processes) > 0:
			what = strings.Join(action.Processes, ", ") + " on " + what
		}
		if action.Disruptive {
			mark = "!"
		}
		printf(w, "  %s %s. %s %s: %s", []string{mark, fmt.Sprintf("%2d", i+1), string(action.Verb), what, action.Reason})
	}
	if plan.Held != "" {
		printf(w, "  It waits for %s.", []string{plan.Held})
	}
}

func (a *app) approve() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve NAME [HASH]",
		Short: "Let the plan that a cluster holds be carried out",
		Long:  "Let the plan that a cluster holds be carried out. With a hash, only if it is still that plan.",
		Args:  cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster,
	}
	a.yesFlag(cmd)
	limited, wait := timeoutFlag(cmd, longWork), cmd.Flags().Bool("wait", false, "wait until the cluster is ready")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := a.seenCluster(ctx, args[0])
		if err != nil {
			return err
		}
		plan, err := service.HeldPlan(cluster, append(args, "")[1])
		if err != nil {
			return err
		}
		showPlan(a.stderr, &v1.Plan{Actions: plan.Actions})
		if err := a.confirm(ctx, a.yes || len(args) == 2, "Approve this?"); err != nil {
			return err
		}
		// The plan may have changed while the question was open.
		if cluster, err = serviceOf(to).Cluster(ctx, cluster.Namespace, cluster.Name); err != nil {
			return err
		}
		if _, err := serviceOf(to).Approve(ctx, cluster, plan.Hash); err != nil {
			return err
		}
		if a.say("cluster/%s: plan %s approved", cluster.Name, plan.Hash); !*wait {
			return nil
		}
		return a.awaitCluster(ctx, to, cluster.Namespace, cluster.Name)
	}
	return cmd
}
