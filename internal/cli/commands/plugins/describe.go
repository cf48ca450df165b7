package plugins

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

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

func (c commands) driverList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the drivers, built in and added", Args: cobra.NoArgs}
	format := output.AddFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		list, err := to.Drivers().List(cmd.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		if format.Structured() {
			list.SetGroupVersionKind(v1.GroupVersion.WithKind("DriverList"))
			return output.Encode(c.ui.Stdout, *format, list)
		}
		var rows [][]string
		for _, d := range list.Items {
			state, message := healthOf(d)
			shown, _, _ := strings.Cut(d.Spec.URL, "?")
			rows = append(rows, []string{d.Name, kindsOf(d.Status), d.Status.Version, state, cmp.Or(shown, "built in"), message})
		}
		return output.Table(c.ui.Stdout, []string{"NAME", "KIND", "VERSION", "STATE", "SOURCE", "MESSAGE"}, rows)
	}
	return cmd
}

func (c commands) driverDescribe() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe NAME",
		Short:             "Show a driver's health, capabilities and config",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeDriver,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		d, err := to.Drivers().Get(cmd.Context(), args[0], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if format.Structured() {
			d.SetGroupVersionKind(v1.GroupVersion.WithKind("Driver"))
			return output.Encode(c.ui.Stdout, *format, d)
		}
		state, message := healthOf(*d)
		for _, line := range [][2]string{
			{"Name:", d.Name}, {"About:", d.Status.Description}, {"Version:", d.Status.Version}, {"State:", state}, {"Message:", message},
			{"Source:", d.Status.URL}, {"SHA-256:", d.Status.SHA256},
		} {
			if line[1] != "" {
				c.ui.Say("%s %s", fmt.Sprintf("%-8s", line[0]), line[1])
			}
		}
		return errors.Join(c.describeDriver("Engine", d.Status.Engine), c.describeDriver("Machine driver", d.Status.Machine))
	}
	return cmd
}

func (c commands) describeDriver(title string, d *v1.DriverDescription) error {
	if d == nil {
		return nil
	}
	c.ui.Say("\n%s, with the capabilities: %s", title, cmp.Or(strings.Join(d.Capabilities, ", "), "none"))
	return errors.Join(c.describeSchema("CONFIG", d.ConfigSchema), c.describeSchema("POOL CONFIG", d.PoolSchema))
}

func (c commands) describeSchema(title string, text *runtime.RawExtension) error {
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
	// Parts of a schema that do not fit this struct are ignored; -o yaml shows them.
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
	return output.Table(c.ui.Stdout, []string{title, "TYPE", "DEFAULT", "DESCRIPTION"}, rows)
}
