package controllers

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func document(name, spec string) string {
	return "---\n{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: " + name + "}, spec: " + spec + "}\n"
}

func TestCommandsAgainstAManagementCluster(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	good := document("b", "{engine: {driver: simulated}}")
	for _, c := range []struct {
		stdin, args string
		code        int
		want        string
	}{
		{good + document("c", "{controlPlane: {replicas: 2, machine: {driver: simulated}}}"), "apply -f -",
			2, "standard input:4: spec.controlPlane.replicas: must be odd"},
		{good + document("a", "{engine: {driver: simulated}}"), "apply -f -", 2, "the engine driver cannot change"},
		{"", "get cluster b", 1, "not found"},
		{good, "apply -f - --wait", 0, "cluster/b created"},
		{good, "apply -f -", 0, "cluster/b unchanged"},
		{document("b", "{engine: {driver: simulated, config: {fail: 404}}}"), "apply -f - --yes --wait", 1, "404\nThe server tries again at"},
		{document("b", "{engine: {driver: simulated, config: {delay: 1h}}}"), "apply -f - --yes --wait --timeout 2s", 1, "timed out after 2s"},
		{"", "get", 0, "3/3"},
		{"", "get machines -o wide", 0, "simulated://"},
		{"", "get pool/a-w -o yaml", 0, "kind: MachineDeployment"},
		{"", "get machnes", 2, `did you mean "machines"`},
		{"", "kubeconfig a", 0, "client-key-data"},
		{"", "kubeconfig nope", 1, `no cluster "nope"`},
		{"", "kubeconfig --management", 0, e.API.Config.Host},
		{"", "check a", 1, "simulated"},
		{"", "scale a control-plane --replicas 2", 2, "must be odd"},
		{"", "delete pool a-w", 1, "take it out there"},
		{"", "delete cluster a nope", 1, "not found"},
		{"", "delete cluster b --yes", 0, "cluster/b deleted"},
	} {
		if output, code := e.try(c.stdin, strings.Fields(c.args)...); code != c.code || !strings.Contains(output, c.want) {
			t.Errorf("slipway %s: exit status %d, want %d with %q:\n%s", c.args, code, c.code, c.want, output)
		}
	}
	if e.Cluster("a").DeletionTimestamp != nil {
		t.Error("a command that failed has deleted a cluster")
	}
}

func TestOneServerLeadsAndBothAnswerProbes(t *testing.T) {
	t.Parallel()
	e := testenv.Namespace(t)
	start := func() (address string, stop func()) {
		listener, err := loopback.Listen(0)
		e.Must(err)
		cache, err := release.NewCache(t.TempDir())
		e.Must(err)
		ctx, cancel := context.WithCancel(context.Background())
		ended := make(chan error)
		options := server.Options{Client: e.API, Namespace: e.Namespace,
			Home: home.Dir(t.TempDir()), Cache: cache, Agent: "test", Clock: clock.RealClock{}}
		go func() { ended <- server.Serve(ctx, options, e.Namespace, listener) }()
		return "http://" + listener.Addr().String(), func() { cancel(); e.Must(<-ended) }
	}
	answers := func(url, want string) {
		t.Helper()
		await.Nil(t, func() error {
			response, err := http.Get(url)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), want) {
				return errors.New(url + " lacks " + want)
			}
			return nil
		})
	}
	first, stopFirst := start()
	answers(first+"/caughtup", "ok")
	second, stopSecond := start()
	defer stopSecond()
	answers(second+"/healthz", "ok")
	answers(second+"/readyz", "ok")
	answers(second+"/caughtup", "not yet")
	stopFirst()
	e.Apply("Cluster", "a", spec(1, twoWorkers))
	e.Await("a", v1.ClusterReady, "")
	answers(second+"/metrics", `slipway_machine_phase_seconds_bucket{driver="simulated",phase="Running"`)
}
