package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// Readiness says whether an object works.
type Readiness struct {
	Ready bool
	// Failed is true if waiting will not make it ready.
	Failed bool
	// Message says why it is not ready.
	Message string
	// Pod is set if one of its pods is the cause.
	Pod *PodFault
}

func (c *remote) Readiness(ctx context.Context, live *unstructured.Unstructured) Readiness {
	readiness := judge(live)
	if !readiness.Ready {
		readiness.Pod = c.findFault(ctx, live)
	}
	return readiness
}

// judge follows kstatus, except for the objects that its cases name.
func judge(live *unstructured.Unstructured) Readiness {
	result, err := status.Compute(live)
	if err != nil {
		// A custom resource may have a status of any shape, which then says nothing.
		return Readiness{Ready: true}
	}
	// What kstatus calls failed, such as a Deployment past its progress deadline, often recovers. Only a Job or a Pod ends for good.
	readiness := Readiness{Ready: result.Status == status.CurrentStatus, Message: result.Message}
	phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
	switch kind := live.GroupVersionKind().GroupKind().String(); {
	case live.GetDeletionTimestamp() != nil:
	case kind == "PersistentVolumeClaim" && phase == string(corev1.ClaimPending):
		// A claim may be waiting for its first consumer. If a pod needs it, that pod is not ready.
		return Readiness{Ready: true}
	case kind == "Deployment.apps" && isSet(live, "spec", "paused"), kind == "Job.batch" && isSet(live, "spec", "suspend"):
		return Readiness{Ready: true}
	case kind == "Job.batch" && readiness.Ready && !jobHasRun(live):
		return Readiness{Message: "none of its pods is running"}
	case kind == "Pod" && phase == string(corev1.PodFailed):
		return Readiness{Failed: true, Message: "it has failed"}
	case kind == "APIService.apiregistration.k8s.io":
		return judgeAPIService(live)
	case slices.ContainsFunc(Webhooks(live), Webhook.refusesEveryRequest):
		return Readiness{Message: "a webhook has no caBundle, and so refuses every request"}
	case kind == "Job.batch":
		readiness.Failed = result.Status == status.FailedStatus
	}
	if readiness.Ready {
		readiness.Message = ""
	}
	return readiness
}

func judgeAPIService(live *unstructured.Unstructured) Readiness {
	// kstatus has read the same conditions already.
	object, _ := status.GetObjectWithConditions(live.Object)
	for _, condition := range object.Status.Conditions {
		if condition.Type == "Available" && condition.Status == corev1.ConditionTrue {
			return Readiness{Ready: true}
		} else if condition.Type == "Available" {
			return Readiness{Message: "it is not available: " + condition.Message}
		}
	}
	return Readiness{Message: "it is not available yet"}
}

func isSet(object *unstructured.Unstructured, path ...string) bool {
	value, _, _ := unstructured.NestedBool(object.Object, path...)
	return value
}

func jobHasRun(job *unstructured.Unstructured) bool {
	_, completed, _ := unstructured.NestedString(job.Object, "status", "completionTime")
	return completed || slices.ContainsFunc([]string{"ready", "succeeded"}, func(field string) bool {
		count, _, _ := unstructured.NestedInt64(job.Object, "status", field)
		return count > 0
	})
}

// RunsOnce reports whether an object is a Job, or a Pod that is not restarted when it completes. Creating it again would run it again.
func RunsOnce(object *unstructured.Unstructured) bool {
	policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
	kind := object.GroupVersionKind().GroupKind().String()
	return kind == "Job.batch" || kind == "Pod" && policy != "" && policy != string(corev1.RestartPolicyAlways)
}
