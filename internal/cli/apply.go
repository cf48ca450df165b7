package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/manifest"
	"slipway.dev/slipway/internal/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const fieldManager = "slipway-cli"

func (a *app) apply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or change resources",
		Long:  "Create or change resources. All are checked, here and by the management cluster, before any is written.",
		Args:  cobra.NoArgs,
	}
	files, limited := filesFlag(cmd, true), timeoutFlag(cmd, 30*time.Minute)
	wait := cmd.Flags().Bool("wait", false, "wait until the clusters and machines are ready")
	a.yesFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, documents, err := a.connectAndRead(*files)
		if err != nil {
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
func (a *app) connectAndRead(files []string) (*target.Target, []*manifest.Document, error) {
	to, connectErr := a.flags.Connect()
	documents, err := a.readFiles(files, cmp.Or(to, &target.Target{}).Namespace)
	return to, documents, cmp.Or(err, connectErr)
}

func resourceOf(to *target.Target, object *unstructured.Unstructured) dynamic.ResourceInterface {
	// The documents were read by these very kinds.
	kinds, _ := manifest.Kinds()
	return to.Dynamic.Resource(kinds[object.GetKind()].Resource).Namespace(object.GetNamespace())
}

// requireServer turns the API server's bare "not found" into its cause.
func requireServer(to *target.Target) error {
	_, err := to.Kube.Discovery().ServerResourcesForGroupVersion(v1.GroupVersion.String())
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s does not have Slipway's resources; run `slipway serve` against it", to.Config.Host)
	}
	return err
}

// write applies the documents, what others depend on first, after a dry run of them all.
func (a *app) write(ctx context.Context, to *target.Target, documents []*manifest.Document) error {
	documents = slices.Clone(documents)
	rank := func(d *manifest.Document) int {
		// A Cluster that found only some of its Machines would change their hosts before the others were checked.
		return -slices.Index([]string{"Cluster", "Machine", "Host", "Setting", "Secret", "Namespace"}, d.Object.GetKind())
	}
	slices.SortStableFunc(documents, func(a, b *manifest.Document) int { return cmp.Compare(rank(a), rank(b)) })

	edits, err := rehearse(ctx, to, documents)
	if err != nil {
		return fmt.Errorf("%w\nnothing was applied", err)
	}
	if err := a.review(ctx, to, edits); err != nil {
		return err
	}
	for i, d := range documents {
		after, err := resourceOf(to, d.Object).Apply(ctx, d.Object.GetName(), d.Object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		if err != nil {
			return refusal(d, err)
		}
		a.say("%s %s", d.String(), outcome(edits[i].Before, after))
	}
	return nil
}

// rehearse has the management cluster say, for each document, what it would store.
func rehearse(ctx context.Context, to *target.Target, documents []*manifest.Document) (edits []preview.Edit, refusals error) {
	if err := requireServer(to); err != nil {
		return nil, err
	}
	coming := map[string]bool{}
	for _, d := range documents {
		if d.Object.GetKind() == "Namespace" {
			_, err := resourceOf(to, d.Object).Get(ctx, d.Object.GetName(), metav1.GetOptions{})
			coming[d.Object.GetName()] = apierrors.IsNotFound(err)
		}
	}
	for _, d := range documents {
		object, edit := d.Object, preview.Edit{}
		present, err := resourceOf(to, object).Get(ctx, object.GetName(), metav1.GetOptions{})
		switch {
		case err == nil && present.GetDeletionTimestamp() != nil && object.GetKind() != "Cluster":
			err = apierrors.NewBadRequest("it is being deleted; apply it again when it is gone")
		case err == nil:
			edit.Before = present
		case !apierrors.IsNotFound(err):
			return nil, err
		default:
			err = nil
		}
		// A dry run needs a namespace that exists.
		if coming[object.GetNamespace()] {
			object = object.DeepCopy()
			object.SetNamespace(metav1.NamespaceDefault)
			object.SetName(fmt.Sprintf("dry-run-%d", time.Now().UnixNano()))
		}
		if err == nil {
			edit.After, err = resourceOf(to, object).Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: []string{metav1.DryRunAll}})
		}
		if err == nil {
			edit.After.SetNamespace(d.Object.GetNamespace())
			edit.After.SetName(d.Object.GetName())
		}
		edits, refusals = append(edits, edit), errors.Join(refusals, refusal(d, err))
	}
	return edits, refusals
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

// refusal places the API server's answer in the file.
func refusal(d *manifest.Document, err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case !answered:
		return err
	case apierrors.IsInvalid(err) && status.ErrStatus.Details != nil && len(status.ErrStatus.Details.Causes) > 0:
		var problems error
		for _, cause := range status.ErrStatus.Details.Causes {
			problems = errors.Join(problems, d.Problem(cause.Field, cause.Message))
		}
		return exit.Usage(problems)
	case apierrors.IsNotFound(err):
		return exit.Usage(d.Problem("metadata.namespace", err.Error()))
	}
	return d.Problem("", d.String()+": "+err.Error())
}
