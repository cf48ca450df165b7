// Package install installs Slipway's CRDs and admission policies in a management cluster.
package install

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/charts"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const annotationRevision = "slipway.dev/definition-revision"

var crdResource = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// Ensure installs or updates the CRDs and admission policies, and returns once the API server serves the resources.
func Ensure(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	crds, err := CRDs()
	if err != nil {
		return err
	}
	for _, crd := range crds {
		if err := applyCRD(ctx, c, crd); err != nil {
			return fmt.Errorf("install CRD %s: %w", crd.Name, err)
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
			return fmt.Errorf("install %s, which requires Kubernetes 1.30 or later: %w", workload.RefOf(object), err)
		}
	}
	return nil
}

// Await waits until the API server serves Slipway's resources, no matter who installs the CRDs.
func Await(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	crds, err := CRDs()
	if err != nil {
		return err
	}
	err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		served, _ := c.Kube.Discovery().ServerResourcesForGroupVersion(v1.GroupVersion.String())
		kinds := map[string]bool{}
		for _, crd := range crds {
			kinds[crd.Spec.Names.Plural] = true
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

// Revision returns the revision of the CRDs in a management cluster, or 0 if they are not installed.
func Revision(ctx context.Context, c *client.Client) (int, error) {
	crd, err := c.Dynamic.Resource(crdResource).Get(ctx, "clusters."+v1.GroupVersion.Group, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	revision, _ := strconv.Atoi(crd.GetAnnotations()[annotationRevision])
	return max(revision, 1), nil
}

// applyCRD leaves a CRD alone if a newer Slipway has installed it.
func applyCRD(ctx context.Context, c *client.Client, crd *apiextensionsv1.CustomResourceDefinition) error {
	revision, err := strconv.Atoi(strings.TrimSpace(charts.Revision))
	if err != nil {
		return err
	}
	api := c.Dynamic.Resource(crdResource)
	if present, err := api.Get(ctx, crd.Name, metav1.GetOptions{}); err == nil {
		if theirs, _ := strconv.Atoi(present.GetAnnotations()[annotationRevision]); theirs > revision {
			return nil
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	metav1.SetMetaDataAnnotation(&crd.ObjectMeta, annotationRevision, strconv.Itoa(revision))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(crd)
	if err != nil {
		return err
	}
	delete(content, "status")
	_, err = api.Apply(ctx, crd.Name, &unstructured.Unstructured{Object: content}, metav1.ApplyOptions{FieldManager: "slipway", Force: true})
	return err
}

// CRDs returns a fresh copy of each of Slipway's CRDs, sorted by name.
func CRDs() ([]*apiextensionsv1.CustomResourceDefinition, error) {
	entries, err := charts.Definitions.ReadDir(charts.DefinitionsDir)
	if err != nil {
		return nil, err
	}
	var all []*apiextensionsv1.CustomResourceDefinition
	for _, entry := range entries {
		text, err := charts.Definitions.ReadFile(path.Join(charts.DefinitionsDir, entry.Name()))
		if err != nil {
			return nil, err
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.UnmarshalStrict(text, crd); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		all = append(all, crd)
	}
	return all, nil
}
