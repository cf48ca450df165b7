package consent

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service/manifest"
)

// Apply applies the documents, after a dry run of them all.
func Apply(ctx context.Context, ui *console.Console, to *target.Target, documents []*manifest.Document) error {
	p, err := to.Service().Resources().Apply(ctx, documents)
	if err != nil {
		return fmt.Errorf("%w\nnothing was applied", err)
	}
	result, err := Commit(ctx, ui, p)
	for i, after := range result.Stored {
		ui.Say("%s/%s %s", strings.ToLower(after.GetKind()), after.GetName(), outcome(result.Before[i], after))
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
