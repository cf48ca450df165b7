package plugins

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func TestARancherDriverCreatesUpdatesAndRemoves(t *testing.T) {
	e := setUp(t)
	fixture := build(t, repository, "./test/support/kontainer-engine-driver-fixture", "kontainer-engine-driver-fixture")
	e.slipway("", "driver add "+fixture, 0, "driver/fixture is ready")
	e.slipway("", "driver describe fixture", 0, "nodeCount", "integer", "(in credentialSecret)")
	e.PutSecret("token", v1.SecretTypeCredential, map[string]string{"accessToken": "hunter2-hunter2\n"})
	dir, config, encode := t.TempDir(), e.API.Config, base64.StdEncoding.EncodeToString
	access, err := json.Marshal(map[string]string{
		"endpoint": strings.TrimPrefix(config.Host, "https://"), "authority": encode(config.CAData),
		"certificate": encode(config.CertData), "key": encode(config.KeyData),
	})
	e.Must(err)
	for _, name := range []string{"access", "block", "fail"} {
		e.Must(os.WriteFile(dir+"/"+name, access, 0o600))
	}
	var calls string
	wantCalls := func(more ...string) {
		t.Helper()
		for _, call := range more {
			calls += call + "\n"
		}
		await.Nil(t, func() error {
			if got, _ := os.ReadFile(dir + "/calls"); string(got) != calls {
				return fmt.Errorf("the calls were\n%s\nnot\n%s", got, calls)
			}
			return nil
		})
	}
	spec := func(more string) string {
		return fmt.Sprintf("{engine: {driver: fixture, credentialSecret: token, config: {providerDir: %q, private: false, tags: [x, 7]%s}}}", dir, more)
	}
	const create = "create [a-14 hunter2-hunter2 3 map[private:false] [x 7] "

	e.Apply("Cluster", "versioned", "{version: v1.34.3, engine: {driver: fixture}}")
	e.Await("versioned", v1.ClusterFailed, "takes the version in spec.engine.config")
	e.Apply("Cluster", "ignored", "{engine: {driver: fixture}, registries: [{host: registry.test}]}")
	e.Await("ignored", v1.ClusterFailed, "spec.registries: the fixture engine does not support this field")
	e.Delete("Cluster", "ignored")
	e.AwaitGone("Cluster", "ignored")
	e.Apply("Cluster", "anonymous", "{engine: {driver: fixture}}")
	e.Await("anonymous", v1.ClusterFailed, "credentialSecret")

	e.Apply("Cluster", "a", spec(""))
	wantCalls(create + "]")
	e.Await("a", v1.ClusterProvisioning, "the driver to create")
	e.Restart()
	if failure := e.Await("a", v1.ClusterFailed, "its Create was cut off").Status.Failure; failure.NextRetry != nil {
		t.Errorf("it would be sent again unasked: %+v", failure)
	}
	e.Apply("Cluster", "a", spec(", nodeCount: 3"))
	e.Await("a", v1.ClusterFailed, "its Create was cut off")
	wantCalls()

	e.Must(os.Remove(dir + "/block"))
	e.Patch("Cluster", "a", `{"metadata": {"annotations": {"slipway.dev/retry": "1"}}}`)
	e.Await("a", v1.ClusterFailed, "out of quota with [redacted]")
	wantCalls(create + "]")
	e.Must(os.Remove(dir + "/fail"))
	e.Restart()
	e.Patch("Cluster", "a", `{"metadata": {"annotations": {"slipway.dev/retry": "1"}}}`)
	wantCalls(create+"net-1]", "check []")
	if status := e.Await("a", v1.ClusterReady, "").Status; status.APIEndpoint != config.Host || status.Version == "" {
		t.Errorf("%+v", status)
	}

	// A check that fails after a good update does not bring the old spec back.
	e.Must(os.Rename(dir+"/access", dir+"/away"))
	e.Apply("Cluster", "a", spec(", nodeCount: 5"))
	e.Await("a", v1.ClusterFailed, "no such file")
	wantCalls("update [5 north net-1]", "check []", "check []")
	e.Must(os.Rename(dir+"/away", dir+"/access"))
	e.Advance(time.Minute)
	wantCalls("check []")
	e.Await("a", v1.ClusterReady, "")
	e.Restart()
	for _, name := range []string{"a", "anonymous", "versioned"} {
		e.Delete("Cluster", name)
		e.AwaitGone("Cluster", name)
	}
	wantCalls("remove [net-1]")
	e.slipway("", "driver remove fixture", 0)
}
