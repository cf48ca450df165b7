package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func (a *app) plan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what applying some files would do, and change nothing",
		Args:  cobra.NoArgs,
	}
	files, format, limited := filesFlag(cmd, true), output.AddFlag(cmd), timeoutFlag(cmd, 2*time.Minute)
	detailed := cmd.Flags().Bool("detailed-exitcode", false, "exit with 0 if nothing would change, 2 if something would, and 1 on any error")
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		changes, err := a.planFiles(ctx, *files)
		if err == nil && format.Structured() {
			err = output.Encode(a.stdout, *format, struct {
				Changes    []preview.Change `json:"changes"`
				Disruptive bool             `json:"disruptive"`
			}{append([]preview.Change{}, changes...), preview.Disruptive(changes)})
		} else if err == nil {
			showChanges(a.stdout, changes)
		}
		switch {
		case !*detailed:
			return err
		case err != nil:
			return errors.New(err.Error())
		case len(changes) > 0:
			return exit.Usage(exit.ErrSaid)
		}
		return nil
	}
	return cmd
}

func (a *app) planFiles(ctx context.Context, files []string) ([]preview.Change, error) {
	to, documents, err := a.connectAndRead(files)
	if err != nil {
		return nil, err
	}
	edits, err := rehearse(ctx, to, documents)
	if err != nil {
		return nil, err
	}
	return changesOf(ctx, to, edits...)
}

func changesOf(ctx context.Context, to *target.Target, edits ...preview.Edit) ([]preview.Change, error) {
	changes, err := preview.Changes(ctx, to.Client, edits)
	if errors.Is(err, drivers.ErrInvalidConfig) {
		err = exit.Usage(err)
	}
	return changes, err
}

// review shows a person who is there what is about to be done, and asks before anything disruptive.
func (a *app) review(ctx context.Context, to *target.Target, edits []preview.Edit) error {
	harmless := !slices.ContainsFunc(edits, func(e preview.Edit) bool {
		return e.Before != nil || e.After.GetKind() == "Operation" || e.After.GetKind() == "Secret"
	})
	if a.yes || harmless || a.person() == nil {
		return nil
	}
	changes, err := preview.Changes(ctx, to.Client, edits)
	switch {
	case err != nil:
		a.tell("There is no plan: %s", err.Error())
	case len(changes) == 0:
		return nil
	default:
		if showChanges(a.stderr, changes); !preview.Disruptive(changes) {
			return nil
		}
	}
	return a.confirm(ctx, false, "Go on?")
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
	printf(w, "  Actions, in order (! interrupts or destroys something):", nil)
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

// annotate sets annotations on a Cluster, and the version in its spec if one is given.
func annotate(ctx context.Context, to *target.Target, cluster *v1.Cluster, annotations map[string]string, version string, dryRun ...string) (*unstructured.Unstructured, error) {
	var patch struct {
		Metadata struct {
			UID         types.UID         `json:"uid"`
			Annotations map[string]string `json:"annotations,omitempty"`
		} `json:"metadata"`
		Spec map[string]string `json:"spec,omitempty"`
	}
	if patch.Metadata.UID, patch.Metadata.Annotations = cluster.UID, annotations; version != "" {
		patch.Spec = map[string]string{"version": version}
	}
	text, _ := json.Marshal(patch)
	return resourceOf(to, named("Cluster", cluster.Namespace, cluster.Name)).Patch(ctx, cluster.Name, types.MergePatchType, text, metav1.PatchOptions{FieldManager: fieldManager, DryRun: dryRun})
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
		plan := cluster.Status.Plan
		switch {
		case plan == nil || cluster.Spec.Approval != v1.ApprovalManual:
			return fmt.Errorf("cluster %s has nothing that waits for approval", cluster.Name)
		case len(args) == 2 && args[1] != plan.Hash:
			return fmt.Errorf("the plan of cluster %s is %s by now; `slipway why %s` shows it", cluster.Name, plan.Hash, cluster.Name)
		}
		showPlan(a.stderr, &v1.Plan{Actions: plan.Actions})
		if err := a.confirm(ctx, a.yes || len(args) == 2, "Approve this?"); err != nil {
			return err
		}
		if _, err := annotate(ctx, to, cluster, map[string]string{v1.AnnotationApprovedPlan: plan.Hash}, ""); err != nil {
			return err
		}
		if a.say("cluster/%s: plan %s approved", cluster.Name, plan.Hash); !*wait {
			return nil
		}
		return a.awaitCluster(ctx, to, cluster.Namespace, cluster.Name)
	}
	return cmd
}
