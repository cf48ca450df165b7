package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// Gone waits until an object has been deleted. If the object has a UID, another one that takes its name is not waited for.
func (w Waiter) Gone(ctx context.Context, to *target.Target, object *unstructured.Unstructured) error {
	err := w.ui.Steps.Run(fmt.Sprintf("Deleting %s %s", object.GetKind(), object.GetName()), func() error {
		return w.Poll(ctx, func() (string, error) {
			seen, err := to.Resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
			replaced := err == nil && object.GetUID() != "" && seen.GetUID() != object.GetUID()
			if apierrors.IsNotFound(err) || replaced {
				return "", nil
			}
			if err != nil {
				return "", err
			}
			if cluster := service.AsCluster(seen); cluster != nil {
				return w.ProgressOf(cluster), nil
			}
			message, _, _ := unstructured.NestedString(seen.Object, "status", "message")
			ready, _ := readyOf(seen)
			return cmp.Or(message, ready.Message, service.NoServer), nil
		})
	})
	if err != nil {
		return err
	}
	w.ui.Say("%s/%s deleted", strings.ToLower(object.GetKind()), object.GetName())
	cluster := driverargs.Ref(object)
	if object.GetKind() == "Machine" {
		cluster.Name, cluster.ID = object.GetLabels()[v1.LabelCluster], object.GetAnnotations()[v1.AnnotationClusterID]
	}
	if record, err := to.Kube.CoreV1().ConfigMaps(to.Namespace).Get(ctx, store.AbandonedRecordName(cluster), metav1.GetOptions{}); err == nil {
		w.ui.Tell("Some things may remain; ConfigMap %s lists them.", record.Name)
	}
	return nil
}

// All waits until the resource of each document is ready or done.
func (w Waiter) All(ctx context.Context, to *target.Target, documents []*manifest.Document) (err error) {
	for _, d := range documents {
		switch d.Object.GetKind() {
		case "Cluster":
			err = w.Cluster(ctx, to, d.Object.GetNamespace(), d.Object.GetName())
		case "Operation", "EtcdSnapshot":
			err = w.Request(ctx, to, d.Object, "Waiting until it is done")
		case "ControlPlane", "MachineDeployment", "MachineSet", "Machine":
			err = w.Ready(ctx, to, d.Object)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", d, err)
		}
	}
	return nil
}

// summary is the part of a status that all kinds share.
type summary struct {
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func readyOf(object *unstructured.Unstructured) (ready metav1.Condition, current bool) {
	var s summary
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &s) != nil {
		return ready, false
	}
	return conditions.Get(s.Status.Conditions, v1.ConditionReady), s.Status.ObservedGeneration >= object.GetGeneration()
}

// Ready waits until an object's Ready condition is true for its latest generation.
func (w Waiter) Ready(ctx context.Context, to *target.Target, object *unstructured.Unstructured) error {
	return w.ui.Steps.Run(fmt.Sprintf("%s %s: Waiting until it is ready", object.GetKind(), object.GetName()), func() error {
		return w.Poll(ctx, func() (string, error) {
			seen, err := to.Resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			switch ready, current := readyOf(seen); {
			case !current:
				return service.NoServer, nil
			case ready.Status == metav1.ConditionTrue:
				return "", nil
			case ready.Reason == v1.ReasonInvalidConfiguration || ready.Reason == "ProgressDeadlineExceeded" || ready.Reason == "Paused":
				return "", Final(errors.New(ready.Message))
			default:
				return cmp.Or(ready.Message, "not ready"), nil
			}
		})
	})
}
