package releases

import (
	"context"
	"errors"
	"runtime"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/progress"
	"slipway.dev/slipway/internal/sys/buildinfo"
	"slipway.dev/slipway/pkg/settings"
)

func (c commands) release() *cobra.Command {
	cmd := &cobra.Command{Use: "release", Short: "Manage the cache of Kubernetes binaries and images"}
	cmd.AddCommand(c.releasePull(), c.releaseList(), c.releaseExport(), c.releaseImport(), c.releasePush())
	return cmd
}

func withCache(run func(ctx context.Context, cache *release.Cache, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cache, err := release.DefaultCache()
		if err != nil {
			return err
		}
		return run(cmd.Context(), cache, args)
	}
}

// Pull fetches a release and shows the progress. It prints nothing if the release is cached.
func Pull(ctx context.Context, ui *console.Console, cache *release.Cache, source release.Source, version, arch string) (m *release.Manifest, err error) {
	if m, err = cache.Get(version, arch); !errors.Is(err, release.ErrNotCached) {
		return m, err
	}
	ui.Tell("Pulling Kubernetes %s for %s from %s", version, arch, source.String())
	err = progress.Transfers(ui.Stderr, func(bars release.Progress) error {
		m, err = cache.Pull(ctx, source, version, arch, bars)
		return err
	})
	return m, err
}

func versionsOf(args []string) (versions []string, err error) {
	for _, arg := range args {
		version, err := release.SupportedVersion(arg)
		if err != nil {
			return nil, exit.Usage(err)
		}
		versions = append(versions, version)
	}
	return versions, nil
}

func (c commands) releasePull() *cobra.Command {
	cmd := &cobra.Command{Use: "pull [VERSION...]", Short: "Fetch a version's binaries and images, unless the cache has them"}
	from := cmd.Flags().String("source", "", "upstream, conda-forge, a mirror's URL, oci://registry/prefix, "+
		"a directory or a bundle (default $SLIPWAY_RELEASE_SOURCE, else conda-forge if micromamba is on PATH, else upstream)")
	arch := cmd.Flags().String("arch", runtime.GOARCH, "amd64 or arm64")
	cmd.RunE = withCache(func(ctx context.Context, cache *release.Cache, args []string) error {
		if len(args) == 0 {
			args = []string{settings.KubernetesVersion.Get(nil)}
		}
		versions, err := versionsOf(args)
		if err != nil {
			return err
		}
		source, err := release.ChooseSource(*from, *arch == runtime.GOARCH)
		if err = errors.Join(err, release.CheckArch(*arch)); err != nil {
			return exit.Usage(err)
		}
		for _, version := range versions {
			m, err := Pull(ctx, c.ui, cache, source, version, *arch)
			if err != nil {
				return err
			}
			c.ui.Say("Kubernetes %s for %s, from %s, is in %s", m.Version, m.Arch, m.Source, cache.Dir())
		}
		return nil
	})
	return cmd
}

func (c commands) releaseList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the releases in the cache", Args: cobra.NoArgs}
	format := output.AddFlag(cmd)
	cmd.RunE = withCache(func(_ context.Context, cache *release.Cache, _ []string) error {
		all, err := cache.List()
		if err != nil {
			return err
		}
		if format.Structured() {
			return output.Encode(c.ui.Stdout, *format, append([]*release.Manifest{}, all...))
		}
		var rows [][]string
		for _, m := range all {
			rows = append(rows, []string{m.Version, m.Arch, m.ContainerdVersion, progress.Size(m.Size()), m.Source})
		}
		return output.Table(c.ui.Stdout, []string{"VERSION", "ARCH", "CONTAINERD", "SIZE", "SOURCE"}, rows)
	})
	return cmd
}

func (c commands) releaseImport() *cobra.Command {
	return &cobra.Command{
		Use:   "import BUNDLE|DIRECTORY|BINARY",
		Short: "Add to the cache what export wrote, checking every file, or a Slipway binary as the agent for its architecture",
		Args:  cobra.ExactArgs(1),
		RunE: withCache(func(ctx context.Context, cache *release.Cache, args []string) (err error) {
			if version, ok := buildinfo.VersionOf(args[0]); ok {
				agent, err := cache.AddAgent(args[0], version)
				if err == nil {
					c.ui.Say("The agent %s for %s is in %s", agent.Version, agent.Arch, cache.Dir())
				}
				return err
			}
			var all []*release.Manifest
			err = progress.Transfers(c.ui.Stderr, func(bars release.Progress) error {
				all, err = cache.Import(ctx, args[0], bars)
				return err
			})
			for _, m := range all {
				c.ui.Say("Kubernetes %s for %s, from %s, is in %s", m.Version, m.Arch, m.Source, cache.Dir())
			}
			return err
		}),
	}
}
