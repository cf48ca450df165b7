package upkeep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/sys/buildinfo"
)

const (
	// binaryCheckPeriod is how often the plane looks for its binaries, and binaryRetryDelay the pause after it has failed to fetch them.
	binaryCheckPeriod = 2 * time.Second
	binaryRetryDelay  = 30 * time.Second
)

// KeepBinaries fetches the plane's binaries into the release cache again whenever that has lost them, until ctx ends.
// Without them none of the plane's processes could restart.
func KeepBinaries(ctx context.Context, plane embedded.Plane, cache *release.Cache) {
	for pause(ctx, binaryCheckPeriod) {
		state, err := plane.State()
		if err == nil {
			err = restoreBinaries(ctx, state, cache)
		}
		if err != nil && ctx.Err() == nil {
			logrus.WithError(err).Error("The plane's binaries are missing from the release cache")
			pause(ctx, binaryRetryDelay)
		}
	}
}

func restoreBinaries(ctx context.Context, state embedded.State, cache *release.Cache) error {
	missing := func(name string) bool {
		_, err := os.Stat(state.Programs[name])
		return errors.Is(err, fs.ErrNotExist)
	}
	if missing(embedded.Server) {
		// This process runs that binary.
		if _, err := cache.AddAgent("/proc/self/exe", buildinfo.Version()); err != nil {
			return err
		}
	}
	if missing(embedded.APIServer) || missing(embedded.ControllerManager) {
		source, err := release.ChooseSource("", true)
		if err != nil {
			return err
		}
		logrus.Warnf("The release cache has lost Kubernetes %s, which is fetched again from %s", state.Version, source)
		if _, err := cache.Pull(ctx, source, state.Version, runtime.GOARCH, nil); err != nil {
			return err
		}
	}
	for name := range state.Programs {
		if missing(name) {
			return fmt.Errorf("the release source has another build of %s than the plane runs; run `slipway up` to restart the plane with it", name)
		}
	}
	return nil
}
