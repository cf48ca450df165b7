package plugins

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// pluginAt returns the name and the spec that a file or a URL stands for.
func pluginAt(from, sum string) (name string, spec v1.DriverSpec, err error) {
	spec = v1.DriverSpec{URL: from, SHA256: strings.ToLower(strings.TrimPrefix(strings.TrimSpace(sum), "sha256:"))}
	if sum != "" && !blobs.Valid(spec.SHA256) {
		return "", spec, errors.New("--sha256 takes 64 hexadecimal digits")
	}
	switch scheme, _, remote := strings.Cut(from, "://"); {
	case !remote:
		if from, err = filepath.Abs(from); err != nil {
			return "", spec, err
		}
		actual, _, err := blobs.Sum(from)
		if err != nil {
			return "", spec, err
		}
		if cmp.Or(spec.SHA256, actual) != actual {
			return "", spec, fmt.Errorf("%s: its SHA-256 is %s, not %s", from, actual, spec.SHA256)
		}
		spec.URL, spec.SHA256 = (&url.URL{Scheme: "file", Path: from}).String(), actual
	case !slices.Contains([]string{"https", "file", "oci"}, scheme):
		return "", spec, fmt.Errorf("a plugin comes from a file, or from a URL that starts with https, file or oci, and not with %s", scheme)
	case sum == "":
		return "", spec, errors.New("a URL needs --sha256, the checksum that the plugin's makers publish")
	}
	from, _, _ = strings.Cut(from, "?")
	name, _, _ = strings.Cut(path.Base(from), ":")
	if rest, rancher := strings.CutPrefix(name, "kontainer-engine-driver-"); rancher {
		name, spec.Protocol = rest, v1.ProtocolKontainerEngine
	}
	return strings.TrimPrefix(name, "slipway-driver-"), spec, nil
}

func (c commands) driverAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add FILE_OR_URL",
		Short: "Register a plugin, or a new version of one, and wait until it is ready",
		Long: "Register a plugin, or a new version of one, and wait until it is ready. " +
			"It runs with the server's own privileges. A file must be at the same path where the server runs.",
		Example: `  slipway driver add ./slipway-driver-eks
  slipway driver add https://example.com/slipway-driver-acme --sha256 4f0e...`,
		Args: cobra.ExactArgs(1),
	}
	limited := await.TimeoutFlag(cmd, 10*time.Minute)
	chosen := cmd.Flags().String("name", "", "what specs call the driver (default: the file's name, without slipway-driver-)")
	sum := cmd.Flags().String("sha256", "", "the binary's SHA-256; required for a URL")
	protocol := cmd.Flags().String("protocol", "", "slipway or kontainer-engine (default: by the file's name)")
	endpoint := cmd.Flags().String("endpoint", "", "the URL of the provider's API, in place of its usual one")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name, spec, err := pluginAt(args[0], *sum)
		if err != nil {
			return exit.Usage(err)
		}
		name = cmp.Or(*chosen, name)
		spec.Protocol = cmp.Or(v1.DriverProtocol(*protocol), spec.Protocol)
		spec.Endpoint = *endpoint
		ctx, cancel := limited()
		defer cancel()
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		if err := to.Service().Plugins().Put(ctx, name, spec); apierrors.IsInvalid(err) {
			return exit.Usage(err)
		} else if err != nil {
			return err
		}
		return c.wait.Poll(ctx, func() (string, error) {
			d, err := to.Drivers().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			ready, updated := conditions.Get(d.Status.Conditions, v1.ConditionReady), conditions.Get(d.Status.Conditions, v1.ConditionUpdated)
			switch {
			case d.Status.ObservedGeneration < d.Generation:
				return service.NoServer, nil
			case updated.Reason == "Failed" && d.Status.SHA256 != "":
				return "", await.Final(fmt.Errorf("driver %s keeps its earlier version, since the new one was refused: %s", name, updated.Message))
			case updated.Reason == "Failed", ready.Reason == "Conflict":
				return "", await.Final(fmt.Errorf("driver %s was refused: %s", name, ready.Message))
			case ready.Status != metav1.ConditionTrue || updated.Status != metav1.ConditionTrue:
				return "driver " + name + " to start", nil
			}
			c.ui.Say("driver/%s is ready", name)
			return "", nil
		})
	}
	return cmd
}
