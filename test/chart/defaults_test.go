package chart

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/security/dialpolicy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/testenv"
)

func TestServeHasTheSameDefaultsAsTheChart(t *testing.T) {
	var values struct {
		Drivers    map[string]bool
		DialPolicy struct{ Deny []string }
	}
	text, err := os.ReadFile("../../charts/slipway/values.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &values)
	}
	if err != nil {
		t.Fatal(err)
	}
	if deny := strings.Join(values.DialPolicy.Deny, ","); deny != dialpolicy.DefaultDeny {
		t.Errorf("the chart denies %s, and serve %s", deny, dialpolicy.DefaultDeny)
	}
	for name, on := range values.Drivers {
		if on == slices.Contains(builtin.Optional(), name) {
			t.Errorf("the chart and serve differ in the driver %s", name)
		}
	}
}

// serving runs `slipway serve` for the duration of a function.
func serving(e *testenv.Env, flags []string, during func()) {
	ctx, stop := context.WithCancel(e.T.Context())
	ended := make(chan string, 1)
	go func() {
		var output bytes.Buffer
		cli.Run(ctx, append([]string{"serve", "--install=false", "--kubeconfig", e.Kubeconfig, "--listen=127.0.0.1:0"}, flags...), nil, &output, &output)
		ended <- output.String()
	}()
	defer func() {
		stop()
		if output := <-ended; output != "" {
			e.T.Error(output)
		}
	}()
	during()
}

func TestServeDeniesTenantsAccessToItsOwnMachineByDefault(t *testing.T) {
	e := testenv.Namespace(t)
	t.Setenv("SLIPWAY_HOME", t.TempDir())
	t.Setenv("SLIPWAY_CACHE", t.TempDir())
	var reached atomic.Bool
	private := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer private.Close()
	awaitMessage := func(cluster, want string) {
		await.Nil(t, func() error {
			if message := e.Cluster(cluster).Status.Message; !strings.Contains(message, want) {
				return fmt.Errorf("%s: %s", cluster, message)
			}
			return nil
		})
	}
	providerIDs := func() (ids []string) {
		for _, m := range e.Machines("") {
			ids = append(ids, m.Spec.ProviderID)
		}
		return ids
	}
	clitest.Want(t, "", []string{"serve", "--enable-driver", "dokcer", "--kubeconfig", e.Kubeconfig}, 2, "is not one of docker")

	simulated := []string{"--enable-driver", "simulated"}
	serving(e, simulated, func() {
		e.Apply("Cluster", "existing", "{controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: 1, machine: {driver: simulated}}]}")
		e.Await("existing", v1.ClusterReady, "")
	})
	before := providerIDs()

	serving(e, nil, func() {
		e.PutSecret("private", v1.SecretTypeKubeconfig, map[string]string{v1.KubeconfigKey: fmt.Sprintf(
			"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}", private.URL)})
		e.Apply("Cluster", "imported", "{engine: {driver: imported, credentialSecret: private}}")
		awaitMessage("imported", "is in loopback")
		awaitMessage("existing", "slipway serve --enable-driver simulated")
		if _, err := builtin.Catalog().MachineDriver("docker"); err == nil {
			t.Error("docker is offered")
		}
	})

	serving(e, simulated, func() {
		e.Await("existing", v1.ClusterReady, "")
		if after := providerIDs(); !slices.Equal(before, after) {
			t.Errorf("the machines were %v, and are %v", before, after)
		}
		for _, name := range []string{"existing", "imported"} {
			clitest.Want(t, "", []string{"delete", "cluster", name, "--yes", "--kubeconfig", e.Kubeconfig, "-n", e.Namespace}, 0)
		}
	})
	if reached.Load() {
		t.Error("the server has dialled its own loopback for a tenant")
	}
}
