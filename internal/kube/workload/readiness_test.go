package workload

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestReadinessFollowsKstatusWithItsExceptions(t *testing.T) {
	const job, deployment, pod = "apiVersion: batch/v1, kind: Job, ", "apiVersion: apps/v1, kind: Deployment, ", "apiVersion: v1, kind: Pod, "
	const apiService = "apiVersion: apiregistration.k8s.io/v1, kind: APIService, "
	const webhooks = "apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, webhooks: "
	const started = "startTime: '2030-01-01T00:00:00Z', "
	for fields, want := range map[string]string{
		"apiVersion: v1, kind: ConfigMap":                                       "ready",
		"apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Pending}": "ready",
		"apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Lost}":    "not ready",
		deployment + "spec: {replicas: 1}":                                      "not ready",
		deployment + "spec: {replicas: 1, paused: true}":                        "ready",
		job + "status: {}":                                                                                            "not ready",
		job + "spec: {suspend: true}":                                                                                 "ready",
		job + "status: {" + started + "active: 1, ready: 0}":                                                          "not ready",
		job + "status: {" + started + "active: 1, ready: 1}":                                                          "ready",
		job + "status: {succeeded: 1, conditions: [{type: Complete, status: 'True'}]}":                                "ready",
		job + "status: {failed: 1, conditions: [{type: Failed, status: 'True'}]}":                                     "failed",
		apiService + "status: {conditions: [{type: Available, status: 'False'}]}":                                     "not ready",
		apiService + "status: {conditions: [{type: Available, status: 'True'}]}":                                      "ready",
		webhooks + "[{clientConfig: {service: {}}}]":                                                                  "not ready",
		webhooks + "[{clientConfig: {service: {}, caBundle: YQ==}}]":                                                  "ready",
		webhooks + "[{clientConfig: {service: {}}, failurePolicy: Ignore}]":                                           "ready",
		pod + "status: {phase: Succeeded}":                                                                            "ready",
		pod + "status: {phase: Failed}":                                                                               "failed",
		"apiVersion: a.test/v1, kind: Thing, status: {conditions: [{type: Ready, status: 'False'}]}":                  "not ready",
		"apiVersion: a.test/v1, kind: Thing, status: {conditions: fine}":                                              "ready",
		deployment + "status: {conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}": "not ready",
	} {
		objects, err := ParseObjects("{metadata: {name: a}, " + fields + "}")
		if err != nil {
			t.Fatal(err)
		}
		got := "not ready"
		if readiness := judge(objects[0]); readiness.Ready {
			got = "ready"
		} else if readiness.Failed {
			got = "failed"
		}
		if got != want {
			t.Errorf("%s: it is %s, want %s", fields, got, want)
		}
	}
}

func TestAPodsStatusNamesItsFault(t *testing.T) {
	const crashed = "{terminated: {exitCode: 2, reason: Error}}"
	for _, c := range []struct {
		status, want string
		broken       bool
		// log is "", "current" or "previous".
		log string
	}{
		{"conditions: [{type: PodScheduled, status: 'False', message: no room}]", "cannot be scheduled: no room", false, ""},
		{"containerStatuses: [{name: a, state: {waiting: {reason: ContainerCreating}}}]", "", false, ""},
		{"containerStatuses: [{name: a, state: {waiting: {reason: ImagePullBackOff, message: gone}}}]", "a cannot start: ImagePullBackOff: gone", true, ""},
		{"containerStatuses: [{name: a, state: {running: {}}}]", "a is running, and is not ready", false, "current"},
		{"containerStatuses: [{name: a, state: {running: {}}}, {name: b, state: " + crashed + "}]", "b has exited with code 2", true, "current"},
		{"containerStatuses: [{name: a, restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}, lastState: " + crashed + "}]",
			"crash-looping", true, "previous"},
		{"initContainerStatuses: [{name: init, state: " + crashed + "}], containerStatuses: [{name: a, state: {waiting: {reason: PodInitializing}}}]",
			"init has exited", true, "current"},
	} {
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict([]byte("status: {"+c.status+"}"), &pod); err != nil {
			t.Fatal(err)
		}
		got, log := diagnose(&pod), ""
		if got.log != nil {
			log = map[bool]string{true: "previous", false: "current"}[got.log.Previous]
		}
		if !strings.Contains(got.Message, c.want) || (got.Message == "") != (c.want == "") || got.Broken != c.broken || log != c.log {
			t.Errorf("%s: got %+v with the %s log", c.status, got.PodFault, log)
		}
	}
	ready := corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}
	if got := diagnose(&ready); got != nil {
		t.Errorf("a pod that is ready has the fault %+v", got.PodFault)
	}
}
