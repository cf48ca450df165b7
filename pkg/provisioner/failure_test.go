package provisioner_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAFailedSpecBacksOffAcrossRestartsAndAChangedOneRunsAtOnce(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	// The status shows times in whole seconds.
	due := e.Now().Truncate(time.Second)
	e.Apply("Cluster", "a", "engine: {driver: simulated, config: {fail: no quota}}")
	wantConditions(t, e.Await("a", v1.ClusterFailed, "no quota"))
	e.AwaitEvent("CreateFailed: no quota")
	// Each round checks that the wait before it was kept, so the last restart needs a round after it.
	for i, seconds := range []time.Duration{30, 60, 120, 240, 480, 600, 600, 600} {
		failure := e.Cluster("a").Status.Failure
		if calls := len(spy.changes()); int(failure.Attempts) != i+1 || calls != i+1 {
			t.Fatalf("failure %d: %+v, after %d calls", i+1, failure, calls)
		}
		// An early attempt or a wrong delay puts this time out of range. A slow machine only widens the range.
		attempted := failure.NextRetry.Add(-seconds * time.Second)
		if now := e.Now(); attempted.Before(due) || attempted.After(now) {
			t.Fatalf("failure %d: the retry at %s is not %d seconds after a time from %s to %s", i+1, failure.NextRetry, seconds, due, now)
		}
		due = failure.NextRetry.Time
		if i%3 == 0 {
			e.Restart()
		}
		for _, offset := range []time.Duration{-10 * time.Second, time.Second} {
			e.Advance(max(due.Add(offset).Sub(e.Now()), 0))
		}
	}
	e.Apply("Cluster", "a", "engine: {driver: simulated, config: {fail: another cause}}")
	if failure := e.Await("a", v1.ClusterFailed, "another cause").Status.Failure; failure.Attempts != 1 {
		t.Errorf("%+v", failure)
	}
	e.Apply("Cluster", "a", bare)
	if failure := e.Await("a", v1.ClusterReady, "").Status.Failure; failure != nil || e.State("a").Failure != nil {
		t.Errorf("success left %+v", failure)
	}
}

func TestWaitingIsNotFailure(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", "engine: {driver: simulated, config: {delay: 1h}}")
	wantConditions(t, e.Await("a", v1.ClusterProvisioning, "the simulated delay"), v1.ConditionWaiting)
	spy.play(func(string, drivers.Request) (drivers.Result, error) {
		return drivers.Result{}, drivers.RetryAfter(time.Hour, errors.New("rate exceeded"))
	})
	e.Settle()
	if failure := e.Await("a", v1.ClusterProvisioning, "rate exceeded").Status.Failure; failure != nil {
		t.Errorf("%+v", failure)
	}
}

func TestAnInvalidSpecIsRefusedAndNotTriedAgain(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", native+"network: {serviceCIDRs: [10.42.1.0/24]}")
	failure := e.Await("a", v1.ClusterFailed, "spec.network.serviceCIDRs[0]: 10.42.1.0/24 overlaps").Status.Failure
	if failure.NextRetry != nil || len(e.Names("")) > 0 {
		t.Errorf("%+v; machines: %v", failure, e.Names(""))
	}
	e.Apply("Cluster", "a", native)
	e.Await("a", v1.ClusterReady, "")
	for spec, cause := range map[string]string{"version: v1.33.4": "no downgrade", "network: {domain: other.local}": "spec.network cannot change"} {
		e.Apply("Cluster", "a", native+spec)
		e.Await("a", v1.ClusterFailed, cause)
		e.Settle()
		calls := len(spy.changes())
		if e.Advance(time.Hour); len(spy.changes()) != calls {
			t.Errorf("%s was tried again", spec)
		}
	}
}

func TestGoingBackFromAHalfAppliedSpecBringsEveryNodeBack(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	e.Apply("Cluster", "a", native)
	applied := e.Await("a", v1.ClusterReady, "").Status.AppliedSpecHash
	withFlag := func(flag string) (names []string) {
		for _, m := range e.Instances() {
			if text, _ := json.Marshal(m.NodeConfig); strings.Contains(string(text), flag) {
				names = append(names, m.Ref.Name)
			}
		}
		return names
	}
	spy.play(func(string, drivers.Request) (drivers.Result, error) {
		if len(withFlag("max-pods")) == 2 {
			return drivers.Result{}, errors.New("cut off")
		}
		return drivers.Result{}, nil
	})
	e.Apply("Cluster", "a", native+"components: {kubelet: {args: {max-pods: '50'}}}")
	e.Await("a", v1.ClusterFailed, "cut off")
	if e.Settle(); len(withFlag("max-pods")) != 2 {
		t.Fatalf("changed: %v", withFlag("max-pods"))
	}
	spy.play(nil)
	e.Apply("Cluster", "a", native)
	if got := e.Await("a", v1.ClusterReady, ""); len(withFlag("max-pods")) > 0 || got.Status.AppliedSpecHash != applied {
		t.Errorf("still changed: %v", withFlag("max-pods"))
	}

	// A change that takes a node down stops there, is rolled back, and is not tried again.
	before := counts(e.Instances())
	broken := fmt.Sprintf("components: {kubeProxy: {args: {%s: x}}}", simulation.CrashFlag)
	e.Apply("Cluster", "a", native+broken)
	e.Await("a", v1.ClusterFailed, "kube-proxy is crash-looping")
	await.Nil(t, func() error {
		if e.Advance(time.Hour); e.State("a").Membership == "" {
			return errors.New("it is still being undone")
		}
		return nil
	})
	if after := counts(e.Instances()); len(withFlag(simulation.CrashFlag)) > 0 || after[0][1] != before[0][1]+2 || !slices.Equal(after[1:], before[1:]) {
		t.Errorf("node configs and restarts were %v and are %v", before, after)
	}

	// While the spec is failed, machines join under the applied one.
	e.Apply("Cluster", "a", strings.Replace(native, "replicas: 2", "replicas: 3", 1)+broken)
	await.Nil(t, func() error {
		if s := e.Cluster("a").Status; s.Nodes.Summary != "4/4" || s.Failure == nil || s.Failure.Attempts != 1 {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
}

func TestAFailingMachineIsBackedOffAlone(t *testing.T) {
	t.Parallel()
	e, _ := setUp(t)
	e.Apply("Cluster", "a", native)
	e.Await("a", v1.ClusterReady, "")
	e.Apply("Machine", "bad", "{clusterName: a, driver: simulated, config: {broken: true}}")
	e.Await("a", v1.ClusterUpdating, "bad (failed: kubelet is crash-looping")
	e.Apply("Cluster", "a", native+"components: {kubelet: {args: {max-pods: '50'}}}\n"+
		"addons: [{name: x, manifest: '{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}'}]")
	await.Nil(t, func() error {
		if s := e.State("a"); s.Attempt != nil || s.Failure != nil || s.Applied.Config.Components.Kubelet.Args == nil || s.Members["bad"].Failure == nil {
			return fmt.Errorf("%s", e.Cluster("a").Status.Message)
		}
		return nil
	})
	e.Delete("Machine", "bad")
	e.Apply("Cluster", "a", native)
	e.Await("a", v1.ClusterReady, "")
	e.Simulate("a", func(c *simulation.Cluster) {
		if _, kept := c.Objects["/ConfigMap/default/x"]; kept || len(c.Objects) == 0 {
			t.Errorf("objects after the addon left: %v", c.Objects)
		}
	})
}

func TestNoSecretReachesAResourceAnEventOrTheLog(t *testing.T) {
	t.Parallel()
	e, spy := setUp(t)
	values := []string{"engine-t0ken-9f2c", `registry pa$$"word/7`, "addon-s3cret-41aa", "machine-k3y-5d1e"}
	e.PutSecret("engine", v1.SecretTypeCredential, map[string]string{"token": values[0]})
	e.PutSecret("registry", v1.SecretTypeRegistry, map[string]string{"username": "robot", "password": values[1] + "\n"})
	manifest := "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: " + values[2] + "}}"
	e.PutSecret("addon", v1.SecretTypeAddon, map[string]string{"a.yaml": manifest})
	e.PutSecret("machine", v1.SecretTypeCredential, map[string]string{"key": values[3]})
	spec := "engine: {credentialSecret: engine}\ncontrolPlane: {machine: {driver: simulated, credentialSecret: machine}}\n" +
		"registries: [{host: r.example.com, credentialSecret: registry}]\naddons: [{name: s, secret: addon}]\n"
	e.Apply("Cluster", "a", spec)
	e.Await("a", v1.ClusterReady, "")
	var keys struct {
		PKI   nodeconfig.PKI
		Admin pki.Pair
	}
	e.Must(json.Unmarshal(e.State("a").Engine, &keys))
	values = append(values, keys.PKI.EncryptionKey)
	for _, key := range []string{keys.PKI.Cluster.Key, keys.PKI.Etcd.Key, keys.PKI.FrontProxy.Key, keys.PKI.SigningKey, keys.Admin.Key} {
		values = append(values, strings.Split(key, "\n")[1])
	}

	spy.play(func(_ string, r drivers.Request) (drivers.Result, error) {
		password, machineKey := r.Config.Registries[0].Password, []byte(nil)
		for _, member := range r.Members {
			machineKey = member.Credential["key"]
		}
		return drivers.Result{Secrets: keys.PKI.Secrets()}, fmt.Errorf("the provider refused %s, %q, %s, %s, %s, %s and %s", r.Credential["token"], password,
			base64.StdEncoding.EncodeToString([]byte("robot:"+password)), r.Config.Addons[0].Manifest, machineKey, keys.PKI.EncryptionKey, keys.PKI.Cluster.Key)
	})
	e.Apply("Cluster", "a", spec+"endpoint: {extraSANs: [a.example.com]}")
	e.Await("a", v1.ClusterFailed, "the provider refused")
	e.AwaitEvent("UpdateFailed: the provider refused")
	shown := visible(e)
	e.Delete("Cluster", "a")
	e.AwaitEvent("RemoveFailed: the provider refused")
	e.Await("a", v1.ClusterDeleting, "the provider refused")
	e.Patch("Cluster", "a", "metadata: {annotations: {slipway.dev/abandon: 'true'}}")
	e.AwaitGone("Cluster", "a")
	shown += visible(e)
	if !strings.Contains(testenv.Logs(), "the provider refused") {
		t.Error("the log lacks the error, so it proves nothing")
	}
	for _, value := range append(values, "robot:"+values[1]) {
		for _, form := range []string{value, strings.Trim(fmt.Sprintf("%q", value), `"`), base64.StdEncoding.EncodeToString([]byte(value))} {
			if strings.Contains(shown, form) {
				t.Errorf("%q is shown", form)
			}
		}
	}
}

// visible is all that one can read without the right to read Secrets.
func visible(e *testenv.Env) string {
	kinds, err := manifest.Kinds()
	e.Must(err)
	records, err := e.API.Kube.CoreV1().ConfigMaps(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Must(err)
	parts := slices.Concat(e.Events(), []string{testenv.Logs(), fmt.Sprint(records.Items)})
	for kind := range kinds {
		list, err := e.Resource(kind).List(e.T.Context(), metav1.ListOptions{})
		e.Must(err)
		for _, item := range list.Items {
			delete(item.Object, "data")
			parts = append(parts, fmt.Sprint(item.Object))
		}
	}
	return strings.Join(parts, "\n")
}
