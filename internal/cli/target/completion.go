package target

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/service"
)

// CompleteNames returns the names of the objects of a kind, or none if they cannot be listed.
func (f *Flags) CompleteNames(ctx context.Context, kind string) (names []string) {
	if to, err := f.Connect(); err == nil {
		if all, err := service.Resource(to.Client, kind, to.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
			for _, item := range all.Items {
				names = append(names, item.GetName())
			}
		}
	}
	return names
}

// CompleteCluster completes a first argument that is a Cluster's name.
func (f *Flags) CompleteCluster(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return f.CompleteNames(cmd.Context(), "Cluster"), cobra.ShellCompDirectiveNoFileComp
}

// CompleteObjects completes KIND NAME....
func (f *Flags) CompleteObjects(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	return f.completeObjects(cmd.Context(), Kinds, args), cobra.ShellCompDirectiveNoFileComp
}

// CompleteListable is like CompleteObjects, but also completes addons CLUSTER....
func (f *Flags) CompleteListable(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	return f.completeObjects(cmd.Context(), listable(), args), cobra.ShellCompDirectiveNoFileComp
}

func (f *Flags) completeObjects(ctx context.Context, kinds map[string]string, args []string) []string {
	if len(args) > 0 {
		switch kind, _, err := parse(kinds, args); {
		case kind == Addon:
			return f.CompleteNames(ctx, "Cluster")
		case err == nil:
			return f.CompleteNames(ctx, kind)
		}
	}
	return slices.Sorted(maps.Keys(kinds))
}

// CompleteMachine completes a first argument that is a Machine's name.
func (f *Flags) CompleteMachine(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return f.CompleteNames(cmd.Context(), "Machine"), cobra.ShellCompDirectiveNoFileComp
}
