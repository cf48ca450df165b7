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
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		// A fault in the files is worth more to the user than a missing cluster.
		to, connectErr := a.flags.Connect()
		documents, err := a.readFiles(*files, cmp.Or(to, &target.Target{}).Namespace)
		if err := cmp.Or(err, connectErr); err != nil {
			return err
		}
		if err := a.write(ctx, to, documents); err != nil || !*wait {
			return err
		}
		return a.awaitAll(ctx, to, documents)
	}
	return cmd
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
	if err := requireServer(to); err != nil {
		return err
	}
	documents = slices.Clone(documents)
	rank := func(d *manifest.Document) int {
		// A Cluster that found only some of its Machines would change their hosts before the others were checked.
		return -slices.Index([]string{"Cluster", "Machine", "Host", "Setting", "Secret", "Namespace"}, d.Object.GetKind())
	}
	slices.SortStableFunc(documents, func(a, b *manifest.Document) int { return cmp.Compare(rank(a), rank(b)) })

	before, coming := map[*manifest.Document]*unstructured.Unstructured{}, map[string]bool{}
	var refusals error
	for _, d := range documents {
		object := d.Object
		present, err := resourceOf(to, object).Get(ctx, object.GetName(), metav1.GetOptions{})
		switch {
		case err == nil && present.GetDeletionTimestamp() != nil && object.GetKind() != "Cluster":
			err = apierrors.NewBadRequest("it is being deleted; apply it again when it is gone")
		case err == nil:
			before[d] = present
		case !apierrors.IsNotFound(err):
			return err
		case object.GetKind() == "Namespace":
			coming[object.GetName()] = true
			fallthrough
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
			_, err = resourceOf(to, object).Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: []string{metav1.DryRunAll}})
		}
		refusals = errors.Join(refusals, refusal(d, err))
	}
	if refusals != nil {
		return fmt.Errorf("%w\nnothing was applied", refusals)
	}
	for _, d := range documents {
		after, err := resourceOf(to, d.Object).Apply(ctx, d.Object.GetName(), d.Object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		if err != nil {
			return refusal(d, err)
		}
		a.say("%s %s", d.String(), outcome(before[d], after))
	}
	return nil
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
