package resources

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/hostkeys"
	"slipway.dev/slipway/internal/cli/input"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
)

func (c commands) plan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what applying some files would do, and change nothing",
		Long:  "Show what applying some files would do, and change nothing. With --api-url, Slipway's API makes the plan, and read permission is enough.",
		Args:  cobra.NoArgs,
	}
	files := input.FilesFlag(cmd, true)
	format := output.AddFlag(cmd)
	limited := await.TimeoutFlag(cmd, 2*time.Minute)
	detailed := cmd.Flags().Bool("detailed-exitcode", false, "exit with 0 if nothing would change, 2 if something would, and 1 on any error")
	manager := cmd.Flags().String("field-manager", target.FieldManager,
		"who will apply the files, such as kustomize-controller; fields that it has set and the files omit are removed")
	remote := remoteFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		plan, err := c.planFiles(ctx, *files, *manager, remote)
		if err == nil && format.Structured() {
			err = output.Encode(c.ui.Stdout, *format, plan)
		} else if err == nil {
			consent.ShowChanges(c.ui.Stdout, plan.Changes)
			consent.ShowRemarks(c.ui, plan)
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

func (c commands) planFiles(ctx context.Context, files []string, manager string, remote *remote) (service.Plan, error) {
	if remote.named(c.flags) {
		return c.planRemotely(ctx, files, manager, remote)
	}
	to, documents, err := c.files.ConnectAndRead(ctx, files)
	if err != nil {
		return service.Plan{}, err
	}
	if err := hostkeys.KeepStored(ctx, to, documents); err != nil {
		return service.Plan{}, err
	}
	s := to.Service()
	s.Manager = manager
	plan, err := s.Resources().PlanDocuments(ctx, documents)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w\nWith --api-url, a plan needs only read permission", err)
	}
	return plan, err
}
