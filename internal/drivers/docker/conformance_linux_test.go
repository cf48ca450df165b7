package docker_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/docker"
	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/sshhosts"
)

func TestMain(m *testing.M) {
	sandbox.RunIfChild()
	os.Exit(m.Run())
}

// startDocker starts an engine in a test host, and returns the options of a driver for it.
func startDocker(t *testing.T) docker.Options {
	t.Helper()
	state, err := sshhosts.New(t).AddDocker("engine", nil).State()
	cache, cacheErr := release.NewCache(t.TempDir())
	// The containers only have to start, so any binary can stand in for the agent.
	agent, agentErr := cache.AddAgent(prereq.Program(t, "busybox"), "test")
	if err := errors.Join(err, cacheErr, agentErr); err != nil {
		t.Fatal(err)
	}
	t.Setenv("DOCKER_HOST", fmt.Sprintf("unix:///proc/%d/root/run/docker.sock", state.Init.PID))
	return docker.Options{Site: dockersite.Site(filepath.Join(t.TempDir(), "site")), Releases: release.NewSupplier(t.Context(), cache, nil), Agent: agent.SHA256}
}

func TestConformance(t *testing.T) {
	options := startDocker(t)
	conformance.Suite{
		New:           func() drivers.MachineDriver { return docker.New(t.Context(), options) },
		InvalidConfig: []byte(`{"image": "a", "baseImage": "b"}`),
	}.Run(t)
}
