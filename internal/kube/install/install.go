// Package install puts Slipway's resource definitions and admission policies into a management cluster.
package install

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/charts"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const annotationRevision = "slipway.dev/definition-revision"

var definitionResource = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// Ensure installs or updates them, and returns once the resources are served.
func Ensure(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	definitions, err := CRDs()
	if err != nil {
		return err
	}
	for _, definition := range definitions {
		if err := define(ctx, c, definition); err != nil {
			return fmt.Errorf("install the definition of %s: %w", definition.Name, err)
		}
	}
	if err := Await(ctx, c); err != nil {
		return err
	}
	objects, err := workload.ParseObjects(charts.Policies)
	if err != nil {
		return err
	}
	applier, err := workload.Connect(ctx, c.Config)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := applier.Apply(ctx, object); err != nil {
			return fmt.Errorf("install %s, which takes Kubernetes 1.30: %w", workload.RefOf(object), err)
		}
	}
	return nil
}

// Await returns once the resources are served, whoever has installed them.
func Await(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	definitions, err := CRDs()
	if err != nil {
		return err
	}
	err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		served, _ := c.Kube.Discovery().ServerResourcesForGroupVersion(v1.GroupVersion.String())
		kinds := map[string]bool{}
		for _, definition := range definitions {
			kinds[definition.Spec.Names.Plural] = true
		}
		if served != nil {
			for _, resource := range served.APIResources {
				delete(kinds, resource.Name)
			}
		}
		return len(kinds) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("wait for Slipway's resources to be served: %w", err)
	}
	return nil
}

// Revision returns that of the definitions in a management cluster. It is 0 if there are none.
func Revision(ctx context.Context, c *client.Client) (int, error) {
	definition, err := c.Dynamic.Resource(definitionResource).Get(ctx, "clusters."+v1.GroupVersion.Group, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	revision, _ := strconv.Atoi(definition.GetAnnotations()[annotationRevision])
	return max(revision, 1), nil
}

func define(ctx context.Context, c *client.Client, definition *apiextensionsv1.CustomResourceDefinition) error {
	revision, err := strconv.Atoi(strings.TrimSpace(charts.Revision))
	if err != nil {
		return err
	}
	api := c.Dynamic.Resource(definitionResource)
	if present, err := api.Get(ctx, definition.Name, metav1.GetOptions{}); err == nil {
		if theirs, _ := strconv.Atoi(present.GetAnnotations()[annotationRevision]); theirs > revision {
			return nil
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	metav1.SetMetaDataAnnotation(&definition.ObjectMeta, annotationRevision, strconv.Itoa(revision))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(definition)
	if err != nil {
		return err
	}
	delete(content, "status")
	_, err = api.Apply(ctx, definition.Name, &unstructured.Unstructured{Object: content}, metav1.ApplyOptions{FieldManager: "slipway", Force: true})
	return err
}
