package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/text/naming"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// kindWords maps what people may call a kind to its name.
var kindWords = map[string]string{
	"clusters": "Cluster", "controlplanes": "ControlPlane", "machinedeployments": "MachineDeployment", "pools": "MachineDeployment",
	"machinesets": "MachineSet", "machines": "Machine", "hosts": "Host", "settings": "Setting",
	"snapshots": "EtcdSnapshot", "etcdsnapshots": "EtcdSnapshot", "operations": "Operation",
}

// parseObjects reads KIND [NAME...] or KIND/NAME.
func parseObjects(args []string) (kind string, names []string, err error) {
	word, name, joined := strings.Cut(args[0], "/")
	if names = args[1:]; joined {
		names = append([]string{name}, names...)
	}
	word = strings.TrimSuffix(strings.ToLower(word), "."+v1.GroupVersion.Group)
	if kind, ok := kindWords[strings.TrimSuffix(word, "s")+"s"]; ok {
		return kind, names, nil
	}
	words := slices.Sorted(maps.Keys(kindWords))
	hint := naming.Suggest(word, words)
	if hint == "" {
		hint = "; use one of " + strings.Join(words, ", ")
	}
	return "", nil, exit.Usage(fmt.Errorf("unknown kind %q%s", word, hint))
}

// named returns an object that only says which one is meant.
func named(kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1.GroupVersion.WithKind(kind))
	object.SetName(name)
	object.SetNamespace(namespace)
	return object
}

func (a *app) completeNames(ctx context.Context, kind string) (names []string) {
	if to, err := a.flags.Connect(); err == nil {
		if all, err := resourceOf(to, named(kind, to.Namespace, "")).List(ctx, metav1.ListOptions{}); err == nil {
			for _, item := range all.Items {
				names = append(names, item.GetName())
			}
		}
	}
	return names
}

func (a *app) completeCluster(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.completeNames(cmd.Context(), "Cluster"), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeObjects(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		if kind, _, err := parseObjects(args); err == nil {
			return a.completeNames(cmd.Context(), kind), cobra.ShellCompDirectiveNoFileComp
		}
	}
	return slices.Sorted(maps.Keys(kindWords)), cobra.ShellCompDirectiveNoFileComp
}

// query is what get was asked for.
type query struct {
	kind, namespace, selector string
	names                     []string
}

func (a *app) get() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "get [KIND [NAME...]]",
		Short:             "Show clusters, or pools, controlplanes, machinesets, machines, hosts, snapshots, operations or settings",
		ValidArgsFunction: a.completeObjects,
	}
	format := output.AddFlag(cmd, output.Wide)
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "list across all namespaces")
	selector := cmd.Flags().StringP("selector", "l", "", "only those with these labels, such as slipway.dev/cluster=dev")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		q := query{kind: "Cluster", selector: *selector}
		if len(args) > 0 {
			if q.kind, q.names, err = parseObjects(args); err != nil {
				return err
			}
		}
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		if q.namespace = to.Namespace; *everywhere && len(q.names) == 0 {
			q.namespace = ""
		}
		if err := requireServer(to); err != nil {
			return err
		}
		if format.Structured() {
			return a.getObjects(cmd.Context(), to, q, *format)
		}
		return a.getTable(cmd.Context(), to, q, *format == output.Wide)
	}
	return cmd
}

func (a *app) getObjects(ctx context.Context, to *target.Target, q query, format output.Format) error {
	api, all := resourceOf(to, named(q.kind, q.namespace, "")), newList()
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
		return output.Encode(a.stdout, format, all.Items[0])
	}
	return output.Encode(a.stdout, format, all)
}

// getTable prints the API server's own columns, which are kubectl's too.
func (a *app) getTable(ctx context.Context, to *target.Target, q query, wide bool) error {
	kinds, err := manifest.Kinds()
	if err != nil {
		return err
	}
	kind, names := kinds[q.kind], q.names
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
		a.tell("No %s found.", kind.Resource.Resource)
		return nil
	}
	return output.Table(a.stdout, header, rows)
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
