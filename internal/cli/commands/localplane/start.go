package localplane

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/commands/releases"
	"slipway.dev/slipway/internal/cli/doctor"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	sandboxdriver "slipway.dev/slipway/internal/drivers/sandbox"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/sys/buildinfo"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/settings"
)

// driverUses has a field for each place where a resource can name a machine driver.
type driverUses struct {
	Spec struct {
		v1.ClusterSpec
		Driver   string             `json:"driver"`
		Template v1.MachineTemplate `json:"template"`
	} `json:"spec"`
}

// usesSandbox also returns the version that the resource names, if any.
func usesSandbox(d *manifest.Document) (uses bool, version string) {
	var found driverUses
	if text, err := d.Defaulted.MarshalJSON(); err != nil || json.Unmarshal(text, &found) != nil {
		return false, ""
	}
	names := []string{found.Spec.Driver, found.Spec.Template.Spec.Driver}
	for _, config := range found.Spec.Machines() {
		names = append(names, config.Driver)
	}
	return slices.Contains(names, sandboxdriver.Name), found.Spec.Version
}

// site is this machine's state directory, cache and release source.
type site struct {
	plane  embedded.Plane
	cache  *release.Cache
	source release.Source
	// version is the Kubernetes version of the management plane's API server.
	version string
}

func findSite() (s site, err error) {
	if err := settings.CheckEnvironment(); err != nil {
		return s, exit.Usage(err)
	}
	if s.plane.Home, err = home.Find(); err != nil {
		return s, err
	}
	if s.cache, err = release.DefaultCache(); err != nil {
		return s, err
	}
	if s.source, err = release.ChooseSource("", true); err != nil {
		return s, exit.Usage(fmt.Errorf("SLIPWAY_RELEASE_SOURCE: %w", err))
	}
	state, err := s.plane.State()
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	s.version = cmp.Or(state.Version, settings.KubernetesVersion.Get(nil))
	return s, err
}

func (s site) needs(versions []string, hosts bool) doctor.Needs {
	needs := doctor.Needs{Dirs: []string{string(s.plane.Home), s.cache.Dir()}, Sandbox: hosts, Isolated: builtin.Isolated()}
	if slices.ContainsFunc(versions, func(version string) bool { _, err := s.cache.Get(version, runtime.GOARCH); return err != nil }) {
		needs.Binaries = release.SystemPrograms(s.source)
	}
	return needs
}

func examine(ctx context.Context, needs doctor.Needs) error {
	if err := doctor.Refusal(doctor.Examine(ctx, needs)); err != nil {
		return fmt.Errorf("this machine is not ready:\n%w", err)
	}
	return nil
}

func (c commands) startPlane(ctx context.Context, documents []*manifest.Document, isDefault bool) error {
	s, err := findSite()
	if err != nil {
		return err
	}
	networks, _ := sandbox.Networks(s.plane.Home.Sandbox())
	versions := []string{s.version}
	hosts := len(networks) > 0
	for _, d := range documents {
		// Whether an existing management plane needs the default cluster is known only once it runs.
		uses, text := usesSandbox(d)
		if _, err := s.plane.State(); !uses || isDefault && err == nil {
			continue
		}
		if version, err := release.NormalizeVersion(text); err == nil && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
		hosts = true
	}
	if err := examine(ctx, s.needs(versions, hosts)); err != nil {
		return err
	}
	unlock, err := s.plane.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var own *release.Manifest
	for _, version := range slices.Backward(versions) {
		if own, err = releases.Pull(ctx, c.ui, s.cache, s.source, version, runtime.GOARCH); err != nil {
			return err
		}
	}
	return c.ui.Steps.Run("Starting the management plane", func() error {
		// The management plane runs a copy, so that this binary may be moved or replaced.
		self, err := s.cache.AddAgent("/proc/self/exe", buildinfo.Version())
		if err != nil {
			return err
		}
		// The server runs in another directory.
		if err := os.Setenv("SLIPWAY_CACHE", s.cache.Dir()); err != nil {
			return err
		}
		blobs := s.cache.Blobs()
		return s.plane.Start(ctx, s.version, map[string]string{
			embedded.Server:            blobs.Path(self.SHA256),
			embedded.APIServer:         blobs.Path(own.Programs[embedded.APIServer].SHA256),
			embedded.ControllerManager: blobs.Path(own.Programs[embedded.ControllerManager].SHA256),
		}, func(what string) { c.ui.Steps.Detail("waiting for " + what) })
	})
}

// Stopped reports whether there is an embedded management plane that is not running.
func Stopped() (home.Dir, bool) {
	dir, err := home.Find()
	if err != nil {
		return "", false
	}
	state, err := embedded.Plane{Home: dir}.State()
	return dir, err == nil && !state.Supervisor.Alive()
}

func prefersDocker(ctx context.Context) bool {
	dir, err := home.Find()
	return err == nil && os.Geteuid() != 0 && dockersite.Site(dir.Docker()).Answers(ctx)
}
