package plugins

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/puppet"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAPluginGetsOnlyWhatIsItsOwnAndHarmsOnlyItsOwnClusters(t *testing.T) {
	t.Setenv("SERVER_ROLE", "the-servers-role")
	t.Setenv("SERVER_OTHER", "nobody's business")
	e := setUp(t)
	program := build(t, repository, "./test/support/puppet/slipway-driver-puppet", "slipway-driver-puppet")
	e.slipway("", "driver add "+program, 0)
	e.slipway("", "driver add --name bystander "+program, 0)
	e.PutSecret("token", v1.SecretTypeCredential, map[string]string{"token": "hunter2-hunter2"})
	seen := func(name, spec string) (s puppet.Seen) {
		t.Helper()
		e.Apply("Cluster", name, spec)
		e.Await(name, v1.ClusterReady, "")
		e.Must(json.Unmarshal(e.State(name).Engine, &s))
		return s
	}

	e.patchDriver("puppet", `{"endpoint": "https://provider.invalid", "serverIdentity": {"namespaces": ["other"], "variables": ["SERVER_ROLE"]}}`)
	e.awaitDriver("puppet", "Ready", 0)
	s := seen("plain", "{engine: {driver: puppet}, pools: [{name: w, replicas: 2, labels: {a: b}, machine: {driver: puppet, config: {size: 4}}}]}")
	leaked := slices.ContainsFunc(s.Environment, func(v string) bool { return strings.HasPrefix(v, "SERVER_") })
	if s.Call.ServerIdentity || s.Call.Endpoint != "https://provider.invalid" || !s.Deadline || leaked {
		t.Errorf("%+v", s)
	}
	if pools := s.Request.Config.Pools; len(pools) != 1 || pools[0].Replicas != 2 || string(pools[0].Config) != `{"size":4}` || len(e.Machines("")) > 0 {
		t.Errorf("the engine got the pools %+v, and there are the Machines %v", pools, e.Names(""))
	}
	e.slipway("", "scale plain w --replicas 3 --wait", 0)
	if e.Must(json.Unmarshal(e.State("plain").Engine, &s)); s.Request.Config.Pools[0].Replicas != 3 {
		t.Errorf("%+v", s.Request.Config.Pools)
	}
	e.Apply("Cluster", "pools", "{engine: {driver: puppet}, pools: [{name: w, paused: true, machine: {driver: puppet, config: {size: big}}}]}")
	e.Await("pools", v1.ClusterFailed, "spec.pools[0].machine.config.size")
	e.Await("pools", v1.ClusterFailed, "spec.pools[0].paused")

	e.patchDriver("puppet", fmt.Sprintf(`{"serverIdentity": {"namespaces": [%q]}, "limits": {"timeoutSeconds": 2}}`, e.Namespace))
	e.awaitDriver("puppet", "Ready", 0)
	if s := seen("trusted", "{engine: {driver: puppet}}"); !s.Call.ServerIdentity || fmt.Sprint(s.Call.Environment) != "map[SERVER_ROLE:the-servers-role]" {
		t.Errorf("%+v", s.Call)
	}
	s = seen("own", "{engine: {driver: puppet, credentialSecret: token}}")
	if s.Call.ServerIdentity || string(s.Request.Credential["token"]) != "hunter2-hunter2" {
		t.Errorf("%+v", s)
	}

	for do, want := range map[string]string{"nonsense": "reply is not valid", "panic": "panicked: on purpose", "blab": "blab [redacted]"} {
		e.Apply("Cluster", do, "{engine: {driver: puppet, credentialSecret: token, config: {do: "+do+"}}}")
		e.Await(do, v1.ClusterFailed, want)
	}
	e.Apply("Cluster", "blab-as-server", "{engine: {driver: puppet, config: {do: blab}}}")
	e.Await("blab-as-server", v1.ClusterFailed, "blab [redacted]")
	if failure := e.Cluster("blab").Status.Failure; failure.Reason != v1.ReasonInvalidConfiguration || string(e.State("blab").Engine) != `"kept"` {
		t.Errorf("the error's kind, or the state that came with it, is lost: %+v", failure)
	}
	e.patchDriver("puppet", `{"limits": null}`)
	e.awaitDriver("puppet", "Ready", 0)
	seen("flood", "{engine: {driver: puppet, config: {do: flood}}}")
	await.Nil(t, func() error {
		if log := testenv.Logs(); !strings.Contains(log, "last words") || !strings.Contains(log, "blab [redacted]") {
			return fmt.Errorf("the plugin's lines are not in the log:\n%.3000s", log)
		}
		return nil
	})
	if log := testenv.Logs(); strings.Contains(log, "hunter2") || strings.Count(log, "flood flood flood\"") > 5000 {
		t.Error("the log has the credential, or the flood")
	}

	// More of them hang than the server has handlers, for longer than the others may take.
	e.patchDriver("puppet", `{"limits": {"timeoutSeconds": 100}}`)
	e.awaitDriver("puppet", "Ready", 0)
	for i := range 36 {
		e.Apply("Cluster", fmt.Sprint("hang-", i), "{engine: {driver: puppet, config: {do: hang}}}")
	}
	e.Await("hang-35", v1.ClusterProvisioning, "the limit of calls")
	seen("other-credential", "{engine: {driver: puppet, credentialSecret: token}}")
	seen("other-driver", "{engine: {driver: bystander}}")
	e.Stop()
	for i := range 36 {
		e.Patch("Cluster", fmt.Sprint("hang-", i), fmt.Sprintf(`{"spec": {"paused": %t}}`, i > 3))
	}
	e.patchDriver("puppet", `{"limits": {"timeoutSeconds": 1}}`)
	e.Start()
	e.awaitDriver("puppet", "Ready", 1)

	e.Apply("Cluster", "crash", "{engine: {driver: puppet, credentialSecret: token, config: {do: crash}}}")
	e.awaitDriver("puppet", "Failed", 2)
	e.Await("crash", v1.ClusterFailed, "ended in the middle of a call")
	seen("after", "{engine: {driver: puppet, credentialSecret: token}}")
	e.Await("other-driver", v1.ClusterReady, "")
}
