package server

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/sys/buildinfo"
)

// agentCheckPeriod is how often the server checks that the release cache still has its agent.
const agentCheckPeriod = 2 * time.Second

// keepAgent copies this binary into the cache for the nodes that run it, and again whenever the cache loses it, until ctx ends.
func (s *server) keepAgent(ctx context.Context) error {
	if s.options.Agent != "" {
		return nil
	}
	s.options.Agent = buildinfo.Version()
	if runtime.GOOS != "linux" {
		return nil
	}
	cache := s.options.Cache
	own, err := addOwnAgents(cache)
	if err != nil {
		return err
	}
	s.options.Agent = own.SHA256
	go wait.UntilWithContext(ctx, func(context.Context) {
		if cache.HasAgent(own) {
			return
		}
		logrus.Warnf("The release cache %s has lost the server's agent, which is copied there again", cache.Dir())
		if _, err := addOwnAgents(cache); err != nil {
			logrus.WithError(err).Error("The agent cannot be copied into the release cache")
		}
	}, agentCheckPeriod)
	return nil
}

// addOwnAgents reads this binary through /proc, which works even if its file has been deleted.
func addOwnAgents(cache *release.Cache) (release.Agent, error) {
	own, err := cache.AddAgent("/proc/self/exe", buildinfo.Version())
	// The image has the binaries for other architectures beside this one.
	self, _ := os.Executable()
	for _, arch := range []string{"amd64", "arm64"} {
		other := filepath.Join(filepath.Dir(self), "slipway-linux-"+arch)
		if version, ok := buildinfo.VersionOf(other); ok && err == nil && arch != runtime.GOARCH {
			_, err = cache.AddAgent(other, version)
		}
	}
	return own, err
}
