// Package serve has the command that turns flags into the options of a management server, and runs it.
package serve

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/server/leader"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/logging"
)

// Command returns the serve command.
func Command(management *target.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the management server in the foreground",
		Long:  "Run the management server against a management cluster. It installs its CRDs, and serves all namespaces. Several servers elect one leader.",
		Args:  cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:9440", "where /metrics, /healthz and /readyz are served; if the default is taken, a free port")
	lease := cmd.Flags().String("lease-namespace", "kube-system", "the namespace of the leader's Lease")
	duration := cmd.Flags().Duration("lease-duration", leader.DefaultDuration, "how long the other servers wait for a leader that has died")
	advertise := cmd.Flags().IP("advertise-address", nil, "the IP address at which the other servers reach this one, to pass on what only the leader can answer")
	installs := cmd.Flags().Bool("install", true, "install the CRDs and admission policies; false waits for them")
	profiling := cmd.Flags().Bool("profiling", false, "also serve Go's profiles, under /debug/pprof/, to all who reach --listen")
	level := cmd.Flags().String("log-level", "info", "debug, info, warn or error")
	format := cmd.Flags().String("log-format", "text", "text or json")
	enabled := cmd.Flags().StringSlice("enable-driver", nil, "enable docker, sandbox, local or simulated, "+
		"which give every editor some access to this machine: docker gives root. docker and sandbox also let tenants dial 127.0.0.1; may be repeated")
	listenForAPI := apiFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := logging.Configure(*level, *format); err != nil {
			return exit.Usage(err)
		}
		if *duration < leader.ShortestDuration {
			return exit.Usage(fmt.Errorf("--lease-duration: it must be at least %s", leader.ShortestDuration))
		}
		variables, err := serverVariables(*enabled)
		if err != nil {
			return err
		}
		restore, err := setVariables(variables)
		if err != nil {
			return err
		}
		defer restore()
		to, err := management.Connect()
		if err != nil {
			return err
		}
		options := server.Options{Client: to.Client, Clock: clock.RealClock{}, Profiling: *profiling, Installed: !*installs, LeaseDuration: *duration}
		if *advertise != nil {
			options.Advertise = advertise.String()
		}
		if options.Home, err = home.Find(); err != nil {
			return err
		}
		if options.Cache, err = release.DefaultCache(); err != nil {
			return err
		}
		if options.API, err = listenForAPI(); err != nil {
			return err
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil && !cmd.Flags().Changed("listen") {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		if err := server.Serve(cmd.Context(), options, *lease, listener); cmd.Context().Err() == nil {
			return err
		}
		return nil
	}
	return cmd
}
