package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/abandoned"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/driverargs"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) delete() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete KIND NAME...",
		Short:   "Delete a cluster with all its machines, or one of its parts",
		Example: "  slipway delete cluster dev\n  slipway delete machine dev-workers-4f1c09aa-x7k2p",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completeObjects,
	}
	limited := timeoutFlag(cmd, 30*time.Minute)
	wait := cmd.Flags().Bool("wait", true, "wait until it is gone")
	a.yesFlag(cmd)
	abandon := cmd.Flags().Bool("abandon", false, "end the deletion even if a driver cannot confirm it, and record what may remain")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		kind, names, err := parseObjects(args)
		switch {
		case err != nil:
			return err
		case len(names) == 0:
			return exit.Usage(fmt.Errorf("name the %s to delete", kind))
		case *abandon && kind != "Cluster" && kind != "Machine":
			return exit.Usage(errors.New("--abandon is for a cluster or a machine"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		// All are read first, so that a slip in one name deletes none.
		objects := make([]*unstructured.Unstructured, len(names))
		for i, name := range names {
			if objects[i], err = serviceOf(to).Deletable(ctx, kind, to.Namespace, name); err != nil {
				return err
			}
		}
		if err := a.confirm(ctx, a.yes, deletionQuestion(objects)); err != nil {
			return err
		}
		for _, object := range objects[1:] {
			if err := serviceOf(to).Unchanged(ctx, object); err != nil && !a.yes {
				return fmt.Errorf("%w\nnothing was deleted; run the command again", err)
			}
		}
		for _, object := range objects {
			if err := serviceOf(to).Delete(ctx, object, *abandon); err != nil {
				return err
			}
		}
		for _, object := range objects {
			if !*wait {
				a.say("%s/%s is being deleted", strings.ToLower(kind), object.GetName())
			} else if err := a.awaitGone(ctx, to, object); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func deletionQuestion(objects []*unstructured.Unstructured) string {
	var parts []string
	for _, object := range objects {
		fate := "with all that it holds"
		if service.KeepsRunning(object) {
			fate = "leaving its nodes running"
		}
		parts = append(parts, fmt.Sprintf("%s %s, %s", object.GetKind(), object.GetName(), fate))
	}
	return "Delete " + strings.Join(parts, "; ") + "?"
}

func (a *app) awaitGone(ctx context.Context, to *target.Target, object *unstructured.Unstructured) error {
	err := a.steps.Run(fmt.Sprintf("Deleting %s %s", object.GetKind(), object.GetName()), func() error {
		return a.poll(ctx, func() (string, error) {
			seen, err := resourceOf(to, object).Get(ctx, object.GetName(), metav1.GetOptions{})
			if apierrors.IsNotFound(err) || err == nil && seen.GetUID() != object.GetUID() {
				return "", nil
			}
			if err != nil {
				return "", err
			}
			message, _, _ := unstructured.NestedString(seen.Object, "status", "message")
			ready, _ := readyOf(seen)
			return cmp.Or(message, ready.Message, noServer), nil
		})
	})
	if err != nil {
		return err
	}
	a.say("%s/%s deleted", strings.ToLower(object.GetKind()), object.GetName())
	cluster := driverargs.Ref(object)
	if object.GetKind() == "Machine" {
		cluster.Name, cluster.ID = object.GetLabels()[v1.LabelCluster], object.GetAnnotations()[v1.AnnotationClusterID]
	}
	if record, err := to.Kube.CoreV1().ConfigMaps(to.Namespace).Get(ctx, abandoned.Name(cluster), metav1.GetOptions{}); err == nil {
		a.tell("Some things may remain; ConfigMap %s lists them.", record.Name)
	}
	return nil
}
