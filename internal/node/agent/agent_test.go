package agent

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/agenthttp"
	"slipway.dev/slipway/test/support/await"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs an agent on a directory, and returns a client and a function that stops the agent.
func serve(t *testing.T, dir string) (agentapi.Agent, func()) {
	a, err := New(Options{DataDir: dir, LogDir: dir, EtcdDir: filepath.Join(dir, "etcd")})
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended, server := make(chan error), httptest.NewServer(agenthttp.Handler(a))
	go func() { ended <- a.Run(ctx) }()
	client := agenthttp.NewClient(rand.Text(), func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
	return client, func() {
		server.Close()
		cancel()
		must(t, <-ended)
	}
}

func TestANodeConfigIsStoredValidatedAndReplaced(t *testing.T) {
	dir := t.TempDir()
	agent, stop := serve(t, dir)
	key, old, program := filepath.Join(dir, "etc", "key"), filepath.Join(dir, "old"), filepath.Join(dir, "bin", "tool")
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte("tool")))
	config := agentapi.NodeConfig{
		FormatVersion: 1, ClusterID: "c", MachineID: "m", Epoch: 2, Programs: []agentapi.Program{{Path: program, SHA256: digest}},
		Files: []agentapi.File{{Path: key, Mode: 0o600, Identity: "a", Content: []byte("first")}, {Path: old, Mode: 0o644, Content: []byte("old")}},
	}
	want := func(path, content string) {
		t.Helper()
		await.Nil(t, func() error {
			status, err := agent.Status(t.Context())
			if got, _ := os.ReadFile(path); string(got) != content || !status.Applied || status.NodeConfigHash != config.Hash() {
				return errors.Join(err, fmt.Errorf("%s holds %q; %+v", path, got, status))
			}
			return nil
		})
	}
	if agent.Apply(t.Context(), config) == nil || agent.PutBlob(t.Context(), digest, strings.NewReader("other")) == nil {
		t.Fatal("a missing or wrong blob was taken")
	}
	must(t, errors.Join(agent.PutBlob(t.Context(), digest, strings.NewReader("tool")), agent.Apply(t.Context(), config)))
	want(program, "tool")

	config.Files = []agentapi.File{{Path: key, Mode: 0o600, Identity: "a"}}
	must(t, agent.Apply(t.Context(), config))
	want(old, "")
	stop()
	must(t, os.Remove(key))
	agent, stop = serve(t, dir)
	defer stop()
	want(key, "first")

	stale, foreign, newer := config, config, config
	stale.Epoch, foreign.ClusterID, newer.FormatVersion = 1, "other", 2
	if !errors.Is(agent.Apply(t.Context(), stale), agentapi.ErrStaleEpoch) || !errors.Is(agent.Apply(t.Context(), foreign), agentapi.ErrOtherOwner) ||
		agent.Apply(t.Context(), newer) == nil {
		t.Error("an invalid node config was accepted")
	}
	want(key, "first")
}

func TestBootstrapGoesOnAtTheStepThatFailedAndSucceedsOnce(t *testing.T) {
	dir := t.TempDir()
	agent, stop := serve(t, dir)
	defer stop()
	log := filepath.Join(dir, "a", "log")
	run := func(limit time.Duration, script string) (err error) {
		data := agentapi.Bootstrap{Timeout: limit, Steps: []agentapi.BootstrapStep{
			{Path: log, Mode: 0o640, Append: true, Content: []byte("once")},
			{Command: []string{"sh", "-c", script}},
		}}
		for done := false; !done && err == nil; {
			done, err = agent.Bootstrap(t.Context(), data)
		}
		return err
	}
	if err := run(time.Minute, "echo it broke; exit 3"); err == nil || !strings.Contains(err.Error(), "`sh -c 'echo it broke; exit 3'`: exit status 3") {
		t.Error(err)
	}
	if err := run(time.Millisecond, "sleep 600"); err == nil || !strings.Contains(err.Error(), "timed out after 1ms") {
		t.Error(err)
	}
	must(t, errors.Join(run(time.Minute, "true"), run(time.Minute, "false")))
	if got, _ := os.ReadFile(log); string(got) != "once" {
		t.Errorf("%q", got)
	}
}
