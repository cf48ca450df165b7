package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/controllers/plugins"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) driver() *cobra.Command {
	cmd := &cobra.Command{Use: "driver", Short: "Add, list, describe, test and remove drivers"}
	cmd.AddCommand(a.driverAdd(), a.driverList(), a.driverDescribe(), a.driverTest(), a.driverRemove())
	return cmd
}

func (a *app) completeDriver(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.completeNames(cmd.Context(), "Driver"), cobra.ShellCompDirectiveNoFileComp
}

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

func (a *app) driverAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add FILE_OR_URL",
		Short: "Register a plugin, or a new version of one, and wait until it takes calls",
		Long:  "Register a plugin, or a new version of one, and wait until it takes calls. It runs with the server's own rights. A file must be at the same path where the server runs.",
		Example: `  slipway driver add ./slipway-driver-eks
  slipway driver add https://example.com/slipway-driver-acme --sha256 4f0e...`,
		Args: cobra.ExactArgs(1),
	}
	limited := timeoutFlag(cmd, 10*time.Minute)
	chosen := cmd.Flags().String("name", "", "what specs call the driver (default: the file's name, less slipway-driver-)")
	sum := cmd.Flags().String("sha256", "", "the program's SHA-256; required for a URL")
	protocol := cmd.Flags().String("protocol", "", "slipway or kontainer-engine (default: by the file's name)")
	endpoint := cmd.Flags().String("endpoint", "", "the URL of the provider's API, in place of its usual one")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name, spec, err := pluginAt(args[0], *sum)
		if err != nil {
			return exit.Usage(err)
		}
		name, spec.Protocol, spec.Endpoint = cmp.Or(*chosen, name), cmp.Or(v1.DriverProtocol(*protocol), spec.Protocol), *endpoint
		ctx, cancel := limited()
		defer cancel()
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		if err := putDriver(ctx, to, name, spec); apierrors.IsInvalid(err) {
			return exit.Usage(err)
		} else if err != nil {
			return err
		}
		return a.poll(ctx, func() (string, error) {
			d, err := to.Drivers().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			ready, updated := conditions.Get(d.Status.Conditions, v1.ConditionReady), conditions.Get(d.Status.Conditions, v1.ConditionUpdated)
			switch {
			case d.Status.ObservedGeneration < d.Generation:
				return noServer, nil
			case updated.Reason == "Failed" && d.Status.SHA256 != "":
				return "", finalError{fmt.Errorf("driver %s keeps its earlier version, since the new one was refused: %s", name, updated.Message)}
			case updated.Reason == "Failed", ready.Reason == "Conflict":
				return "", finalError{fmt.Errorf("driver %s was refused: %s", name, ready.Message)}
			case ready.Status != metav1.ConditionTrue || updated.Status != metav1.ConditionTrue:
				return "driver " + name + " to start", nil
			}
			a.say("driver/%s is ready", name)
			return "", nil
		})
	}
	return cmd
}

// putDriver keeps what an admin has set on a Driver that exists.
func putDriver(ctx context.Context, to *target.Target, name string, spec v1.DriverSpec) error {
	if plugins.Builtin(builtin.Catalog(), name) {
		return exit.Usage(fmt.Errorf("%s is a built-in driver; choose another name with --name", name))
	}
	_, err := to.Drivers().Create(ctx, &v1.Driver{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{FieldManager: fieldManager})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	spec.Active = new(true)
	patch, err := json.Marshal(map[string]v1.DriverSpec{"spec": spec})
	if err == nil {
		_, err = to.Drivers().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}

func kindsOf(status v1.DriverStatus) string {
	var kinds []string
	if status.Engine != nil {
		kinds = append(kinds, "engine")
	}
	if status.Machine != nil {
		kinds = append(kinds, "machine")
	}
	return strings.Join(kinds, ",")
}

func healthOf(d v1.Driver) (state, message string) {
	ready, updated := conditions.Get(d.Status.Conditions, v1.ConditionReady), conditions.Get(d.Status.Conditions, v1.ConditionUpdated)
	switch {
	case d.DeletionTimestamp != nil:
		return "Removing", conditions.Get(d.Status.Conditions, v1.ConditionWaiting).Message
	case ready.Status == metav1.ConditionTrue && updated.Reason == "Failed":
		return "Ready", "the new version was refused: " + updated.Message
	}
	return cmp.Or(ready.Reason, "Starting"), ready.Message
}

func (a *app) driverList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the drivers, built in and added", Args: cobra.NoArgs}
	format := output.AddFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		list, err := to.Drivers().List(cmd.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		if format.Structured() {
			list.SetGroupVersionKind(v1.GroupVersion.WithKind("DriverList"))
			return output.Encode(a.stdout, *format, list)
		}
		var rows [][]string
		for _, d := range list.Items {
			state, message := healthOf(d)
			shown, _, _ := strings.Cut(d.Spec.URL, "?")
			rows = append(rows, []string{d.Name, kindsOf(d.Status), d.Status.Version, state, cmp.Or(shown, "built in"), message})
		}
		return output.Table(a.stdout, []string{"NAME", "KIND", "VERSION", "STATE", "SOURCE", "MESSAGE"}, rows)
	}
	return cmd
}

func (a *app) driverDescribe() *cobra.Command {
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show a driver's health, capabilities and config", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeDriver}
	format := output.AddFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		d, err := to.Drivers().Get(cmd.Context(), args[0], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if format.Structured() {
			d.SetGroupVersionKind(v1.GroupVersion.WithKind("Driver"))
			return output.Encode(a.stdout, *format, d)
		}
		state, message := healthOf(*d)
		for _, line := range [][2]string{{"Name:", d.Name}, {"About:", d.Status.Description}, {"Version:", d.Status.Version}, {"State:", state}, {"Message:", message}, {"Source:", d.Status.URL}, {"SHA-256:", d.Status.SHA256}} {
			if line[1] != "" {
				a.say("%s %s", fmt.Sprintf("%-8s", line[0]), line[1])
			}
		}
		return errors.Join(a.describeDriver("Engine", d.Status.Engine), a.describeDriver("Machine driver", d.Status.Machine))
	}
	return cmd
}

func (a *app) describeDriver(title string, d *v1.DriverDescription) error {
	if d == nil {
		return nil
	}
	a.say("\n%s, with the capabilities: %s", title, cmp.Or(strings.Join(d.Capabilities, ", "), "none"))
	return errors.Join(a.describeSchema("CONFIG", d.ConfigSchema), a.describeSchema("POOL CONFIG", d.PoolSchema))
}

func (a *app) describeSchema(title string, text *runtime.RawExtension) error {
	if text == nil {
		return nil
	}
	var schema struct {
		Required   []string
		Properties map[string]struct {
			Type, Default json.RawMessage
			Description   string
			WriteOnly     bool
		}
	}
	// Of a schema in a rarer form, -o yaml shows the rest.
	_ = json.Unmarshal(text.Raw, &schema)
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		p := schema.Properties[name]
		note := string(p.Default)
		if p.WriteOnly {
			note = "(in credentialSecret)"
		} else if slices.Contains(schema.Required, name) {
			note = "(required)"
		}
		rows = append(rows, []string{name, strings.Trim(string(p.Type), `"`), note, p.Description})
	}
	return output.Table(a.stdout, []string{title, "TYPE", "DEFAULT", "DESCRIPTION"}, rows)
}

func pointers[T any](items []T) (all []*T) {
	for i := range items {
		all = append(all, &items[i])
	}
	return all
}

func (a *app) driverRemove() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "Remove a plugin that no cluster uses", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeDriver}
	limited := timeoutFlag(cmd, time.Minute)
	a.yesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		d, err := to.Drivers().Get(ctx, args[0], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if d.Spec.Builtin {
			return exit.Usage(fmt.Errorf("driver %s is built in", d.Name))
		}
		clusters, clustersErr := to.Clusters("").List(ctx, metav1.ListOptions{})
		machines, machinesErr := to.Machines("").List(ctx, metav1.ListOptions{})
		if err := errors.Join(clustersErr, machinesErr); err != nil {
			return err
		}
		asEngine, forMachines := plugins.Users(d.Name, pointers(clusters.Items), pointers(machines.Items))
		if users := slices.Concat(asEngine, forMachines); len(users) > 0 && d.Status.SHA256 != "" {
			return fmt.Errorf("driver %s is in use; first delete the clusters %s", d.Name, conditions.List(users, ", "))
		}
		// `driver add` brings an unused plugin back, but for the namespaces that an admin has let use the server's identity.
		harmless := d.Spec.ServerIdentity == nil
		if err := a.confirmUnchanged(ctx, a.yes || harmless, to, "Driver", d.Name, "Remove the driver "+d.Name+", and its serverIdentity with it?"); err != nil {
			return err
		}
		if err := to.Drivers().Delete(ctx, d.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		return a.awaitGone(ctx, to, named("Driver", "", d.Name))
	}
	return cmd
}
