package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
)

const fieldManager = "slipway-cli"

func (a *app) apply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or change resources",
		Long: "Create or change resources. All are checked, here and by the management cluster, before any is written. " +
			"A spec that `slipway plan` refuses is not written. With no terminal, a change that destroys something needs --yes.",
		Args: cobra.NoArgs,
	}
	files, limited := filesFlag(cmd, true), timeoutFlag(cmd, 30*time.Minute)
	wait := cmd.Flags().Bool("wait", false, "wait until the clusters and machines are ready")
	verifyHostKeys := a.hostKeyFlags(cmd)
	a.yesFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, documents, err := a.connectAndRead(ctx, *files)
		if err != nil {
			return err
		}
		if err := verifyHostKeys(ctx, to, documents); err != nil {
			return err
		}
		if err := a.write(ctx, to, documents); err != nil || !*wait {
			return err
		}
		return a.awaitAll(ctx, to, documents)
	}
	return cmd
}

// connectAndRead puts a fault in the files first, which is worth more to the user than a missing cluster.
func (a *app) connectAndRead(ctx context.Context, files []string) (*target.Target, []*manifest.Document, error) {
	to, connectErr := a.flags.Connect()
	if connectErr == nil {
		a.drivers, connectErr = service.Drivers(ctx, to.Client, "")
	}
	documents, err := a.readFiles(files, cmp.Or(to, &target.Target{}).Namespace)
	return to, documents, cmp.Or(err, connectErr)
}

// write applies the documents, after a dry run of them all.
func (a *app) write(ctx context.Context, to *target.Target, documents []*manifest.Document) error {
	p, err := serviceOf(to).Apply(ctx, documents)
	if err != nil {
		return fmt.Errorf("%w\nnothing was applied", err)
	}
	result, err := a.commit(ctx, p)
	for i, after := range result.Stored {
		a.say("%s/%s %s", strings.ToLower(after.GetKind()), after.GetName(), outcome(result.Before[i], after))
	}
	return err
}

func outcome(before, after *unstructured.Unstructured) string {
	switch {
	case before == nil:
		return "created"
	case after.GetDeletionTimestamp() != nil:
		return "configured, but it is being deleted"
	case before.GetResourceVersion() == after.GetResourceVersion(),
		after.GetGeneration() > 0 && before.GetGeneration() == after.GetGeneration() &&
			maps.Equal(before.GetLabels(), after.GetLabels()) && maps.Equal(before.GetAnnotations(), after.GetAnnotations()):
		return "unchanged"
	}
	return "configured"
}
