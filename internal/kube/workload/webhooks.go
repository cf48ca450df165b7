package workload

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Webhook is the part of a mutating or validating webhook that says whether the API server can call it.
type Webhook struct {
	Name          string                        `json:"name"`
	FailurePolicy admissionv1.FailurePolicyType `json:"failurePolicy"`
	ClientConfig  struct {
		CABundle string                        `json:"caBundle"`
		Service  *admissionv1.ServiceReference `json:"service"`
	} `json:"clientConfig"`
}

// Webhooks returns the webhooks of a webhook configuration, and none for any other object.
func Webhooks(object *unstructured.Unstructured) []Webhook {
	var configuration struct {
		Webhooks []Webhook `json:"webhooks"`
	}
	if object.GroupVersionKind().Group != admissionv1.GroupName || runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &configuration) != nil {
		return nil
	}
	return configuration.Webhooks
}

// refusesEveryRequest is true of a webhook whose Service no CA vouches for, unless its failures are ignored.
func (w Webhook) refusesEveryRequest() bool {
	return w.ClientConfig.Service != nil && w.ClientConfig.CABundle == "" && w.FailurePolicy != admissionv1.Ignore
}
