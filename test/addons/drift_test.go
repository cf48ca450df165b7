package addons

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

const service = "---\n{apiVersion: v1, kind: Service, metadata: {name: web, namespace: NS}, spec: {clusterIP: None, ports: [{port: 80}]}}\n"

// asManifestAndChart runs a test for both kinds of add-on. addon returns an add-on "app" with some objects.
func asManifestAndChart(t *testing.T, test func(e env, addon func(objects ...string) string)) {
	t.Parallel()
	t.Run("manifest", func(t *testing.T) {
		e := setUp(t)
		test(e, func(objects ...string) string { return e.manifest("app", strings.Join(objects, "")) })
	})
	t.Run("chart", func(t *testing.T) {
		e := setUp(t)
		e.putChart("app", map[string]string{"templates/all.yaml": "{{ .Values.objects }}"})
		test(e, func(objects ...string) string {
			return e.chart("app", fmt.Sprintf("{objects: %q}", strings.ReplaceAll(strings.Join(objects, ""), "NS", e.name)))
		})
	})
}

func (e env) patchWeb(manager, patch string, subresource ...string) {
	e.T.Helper()
	kind := types.StrategicMergePatchType
	err := e.API.Kube.AppsV1().RESTClient().Patch(kind).Namespace(e.name).Resource("deployments").Name("web").SubResource(subresource...).
		Param("fieldManager", manager).Body([]byte(patch)).Do(e.T.Context()).Error()
	e.Must(err)
}

func (e env) driftEvents() []string {
	return slices.DeleteFunc(e.Events(), func(event string) bool { return !strings.Contains(event, "Drift") })
}

func TestDriftIsRepairedAndReportedExceptInTheFieldsOfOtherControllers(t *testing.T) {
	asManifestAndChart(t, func(e env, addon func(...string) string) {
		const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: web, namespace: NS}, stringData: {ca: placeholder}}\n"
		e.change(addon(deployment("web", "v1"), service, secret, configMap("web", "1")))
		version := e.field("Service", "web", "metadata.resourceVersion")
		e.Restart()
		e.Advance(time.Minute)
		if events := e.driftEvents(); len(events) > 0 || e.field("Service", "web", "metadata.resourceVersion") != version {
			e.T.Fatalf("what nobody has touched was written: %q", events)
		}

		e.patchWeb("kube-controller-manager", `{"spec": {"replicas": 5}}`, "scale")
		e.patchWeb("injector", `{"spec": {"template": {"spec": {"containers": [{"name": "sidecar", "image": "proxy"}]}}}}`)
		e.applyAs("certificate-controller", "{apiVersion: v1, kind: Secret, metadata: {name: web}, data: {ca: cmVhbA==}}")
		e.patchWeb("kubectl-set", `{"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "by-hand"}]}}}}`)
		e.applyAs("kubectl", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {value: by-hand, note: theirs}}")
		e.remove("Service", "web")
		e.Advance(time.Minute)
		e.awaitField("Service", "web", "spec.clusterIP", "None")
		e.awaitField("ConfigMap", "web", "data", "map[note:theirs value:1]")
		e.AwaitEvent("Service " + e.name + "/web had been deleted")
		e.AwaitEvent("Deployment " + e.name + "/web had been changed")
		containers := e.field("Deployment", "web", "spec.template.spec.containers")
		got := fmt.Sprint(e.field("Deployment", "web", "spec.replicas"), " ", e.field("Secret", "web", "data.ca"))
		if got != "5 cmVhbA==" || !strings.Contains(containers, "image:v1") || !strings.Contains(containers, "image:proxy") {
			e.T.Errorf("the replicas and the CA are %s, and the containers %s", got, containers)
		}
	})
}

func TestReplicasAreRepairedUnlessAnAutoscalerTargetsThem(t *testing.T) {
	asManifestAndChart(t, func(e env, addon func(...string) string) {
		e.change(addon(deployment("web", "v1")))
		e.patchWeb("kubectl", `{"spec": {"replicas": 3}}`, "scale")
		e.Advance(time.Minute)
		e.awaitField("Deployment", "web", "spec.replicas", "1")

		e.applyAs("someone", "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, "+
			"spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}")
		e.patchWeb("kube-controller-manager", `{"spec": {"replicas": 7}}`, "scale")
		e.change(addon(deployment("web", "v2")))
		e.Advance(time.Minute)
		if got := e.field("Deployment", "web", "spec.replicas"); got != "7" {
			e.T.Errorf("a change of the image has set the replicas to %s", got)
		}
	})
}

func TestAJobThatHasRunIsNotCreatedAgain(t *testing.T) {
	asManifestAndChart(t, func(e env, addon func(...string) string) {
		once := addon(job("once", "ok", ""), configMap("marker", "1"))
		e.change(once)
		e.remove("Job", "once")
		e.remove("ConfigMap", "marker")
		e.Restart()
		e.change(once, e.manifest("other", configMap("other", "1")))
		e.Advance(time.Hour)
		e.awaitField("ConfigMap", "marker", "data.value", "1")
		if runs := e.pods.takeRuns(); runs != "once:ok" || e.get("Job", "once") != nil {
			e.T.Errorf("the Jobs %q have run", runs)
		}
		e.awaitAddon("app", v1.AddonReady, "")
	})
}

func TestAReleaseThatIsChangedWithHelmIsTakenBackToTheSpec(t *testing.T) {
	e := setUp(t)
	archive := e.putChart("app", templates(configMap("app", "{{ .Values.tag }}")))
	e.change(e.chart("app", "{tag: v1}"))
	for _, step := range []struct {
		command []string
		history string
	}{
		{[]string{"upgrade", "app", archive, "--set", "tag=by-hand"}, "superseded superseded deployed"},
		{[]string{"rollback", "app", "2"}, "superseded superseded superseded superseded deployed"},
		{[]string{"uninstall", "app"}, "deployed"},
	} {
		// With no server, the command cannot race with a check.
		e.Stop()
		e.helm(step.command...)
		e.Start()
		await.Nil(t, func() error {
			if got := e.history("app"); got != step.history {
				return fmt.Errorf("after helm %s the history is %q", step.command[0], got)
			}
			return nil
		})
		e.awaitField("ConfigMap", "app", "data.value", "v1")
		e.Await("a", v1.ClusterReady, "")
	}
	e.AwaitEvent("has been changed or uninstalled by someone else")
}

func TestADeletedWebhookConfigurationGetsBackTheCABundleThatAHookHadFilledIn(t *testing.T) {
	e := setUp(t)
	head := "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: " + e.name + "}, webhooks: [{name: a.b.test, "
	e.set(e.manifest("app", head+"sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: NS, name: web}}}]}"))
	e.awaitAddon("app", v1.AddonProgressing, "has no caBundle")
	e.applyAs("hook", head+"clientConfig: {caBundle: YQ==}}]}")
	e.Await("a", v1.ClusterReady, "")

	api := e.API.Kube.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	e.Must(api.Delete(t.Context(), e.name, metav1.DeleteOptions{}))
	e.Advance(time.Minute)
	e.AwaitEvent("had been deleted")
	if restored, err := api.Get(t.Context(), e.name, metav1.GetOptions{}); err != nil || string(restored.Webhooks[0].ClientConfig.CABundle) != "a" {
		t.Errorf("it is %+v: %v", restored, err)
	}
}

// The other tests move the clock, which also triggers a reconcile.
func TestDriftIsRepairedWithNothingToPromptIt(t *testing.T) {
	e := setUp(t)
	e.change(e.manifest("app", service))
	e.remove("Service", "web")
	e.awaitField("Service", "web", "spec.clusterIP", "None")
	e.AwaitEvent("Service " + e.name + "/web had been deleted")
}
