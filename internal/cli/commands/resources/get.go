package resources

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// query is what get was asked for.
type query struct {
	kind, namespace, selector string
	names                     []string
}

func (c commands) get() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "get [KIND [NAME...]]",
		Short:             "Show clusters, or pools, controlplanes, machinesets, machines, hosts, addons, snapshots, operations or settings",
		Example:           "  slipway get machines -l slipway.dev/cluster=dev\n  slipway get addons dev    # the add-ons of the cluster dev",
		ValidArgsFunction: c.flags.CompleteListable,
	}
	format := output.AddFlag(cmd, output.Wide)
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "list across all namespaces")
	selector := cmd.Flags().StringP("selector", "l", "", "only those with these labels, such as slipway.dev/cluster=dev")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		q := query{kind: "Cluster", selector: *selector}
		if len(args) > 0 {
			if q.kind, q.names, err = target.ParseListable(args); err != nil {
				return err
			}
		}
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		q.namespace = to.Namespace
		if *everywhere && len(q.names) == 0 {
			q.namespace = ""
		}
		if err := service.Installed(to.Client); err != nil {
			return err
		}
		if q.kind == target.Addon {
			return c.getAddons(cmd.Context(), to, q, *format)
		}
		if format.Structured() {
			return c.getObjects(cmd.Context(), to, q, *format)
		}
		return c.getTable(cmd.Context(), to, q, *format == output.Wide)
	}
	return cmd
}

func (c commands) getObjects(ctx context.Context, to *target.Target, q query, format output.Format) error {
	api := service.Resource(to.Client, q.kind, q.namespace)
	all := newList()
	for _, name := range q.names {
		object, err := api.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		all.Items = append(all.Items, object)
	}
	if len(q.names) == 0 {
		found, err := api.List(ctx, metav1.ListOptions{LabelSelector: q.selector})
		if err != nil {
			return err
		}
		for i := range found.Items {
			all.Items = append(all.Items, &found.Items[i])
		}
	}
	for _, object := range all.Items {
		object.SetManagedFields(nil)
	}
	if len(q.names) == 1 {
		return output.Encode(c.ui.Stdout, format, all.Items[0])
	}
	return output.Encode(c.ui.Stdout, format, all)
}

// getTable prints the API server's own columns, which are kubectl's too.
func (c commands) getTable(ctx context.Context, to *target.Target, q query, wide bool) error {
	kinds, err := manifest.Kinds()
	if err != nil {
		return err
	}
	kind := kinds[q.kind]
	names := q.names
	if len(names) == 0 {
		names = []string{""}
	}
	var header []string
	var rows [][]string
	for _, name := range names {
		request := to.Kube.Discovery().RESTClient().Get().AbsPath("/apis", v1.GroupVersion.String()).NamespaceIfScoped(q.namespace, kind.Namespaced).
			Resource(kind.Resource.Resource).SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Param("labelSelector", q.selector)
		if name != "" {
			request = request.Name(name)
		}
		result := request.Do(ctx)
		text, _ := result.Raw()
		var table metav1.Table
		if err := result.Error(); err != nil {
			return err
		}
		if err := json.Unmarshal(text, &table); err != nil {
			return err
		}
		var more [][]string
		header, more = tabulate(table, wide, kind.Namespaced && q.namespace == "")
		rows = append(rows, more...)
	}
	if len(rows) == 0 {
		c.ui.Tell("No %s found.", kind.Resource.Resource)
		return nil
	}
	return output.Table(c.ui.Stdout, header, rows)
}

func tabulate(table metav1.Table, wide, withNamespace bool) (header []string, rows [][]string) {
	rows = make([][]string, len(table.Rows))
	if withNamespace {
		header = []string{"NAMESPACE"}
		for i, row := range table.Rows {
			var object metav1.PartialObjectMetadata
			_ = json.Unmarshal(row.Object.Raw, &object)
			rows[i] = []string{object.Namespace}
		}
	}
	for column, definition := range table.ColumnDefinitions {
		if definition.Priority > 0 && !wide {
			continue
		}
		header = append(header, strings.ToUpper(definition.Name))
		for i, row := range table.Rows {
			cell := ""
			if column < len(row.Cells) && row.Cells[column] != nil {
				cell = fmt.Sprint(row.Cells[column])
			}
			rows[i] = append(rows[i], cell)
		}
	}
	return header, rows
}
