package resources

import (
	"context"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
)

// addonList has no apiVersion or kind, because add-ons are not resources.
type addonList struct {
	Items []service.Addon `json:"items"`
}

// getAddons takes the query's names as those of clusters.
func (c commands) getAddons(ctx context.Context, to *target.Target, q query, format output.Format) error {
	selector, err := labels.Parse(q.selector)
	if err != nil {
		return exit.Usage(fmt.Errorf("--selector: %w", err))
	}
	addons, err := to.Service().Clusters().Addons(ctx, q.namespace, q.names, selector)
	switch {
	case err != nil:
		return err
	case format.Structured():
		return output.Encode(c.ui.Stdout, format, addonList{Items: addons})
	case len(addons) == 0:
		c.ui.Tell("No add-ons found. A Cluster lists its add-ons in spec.addons.")
		return nil
	}
	header, rows := tabulateAddons(addons, format == output.Wide, q.namespace == "")
	return output.Table(c.ui.Stdout, header, rows)
}

// tabulateAddons puts the message last, since it may be long.
func tabulateAddons(addons []service.Addon, wide, withNamespace bool) (header []string, rows [][]string) {
	rows = make([][]string, len(addons))
	column := func(title string, cell func(service.Addon) string) {
		header = append(header, title)
		for i, addon := range addons {
			rows[i] = append(rows[i], cell(addon))
		}
	}
	if withNamespace {
		column("NAMESPACE", func(a service.Addon) string { return a.Namespace })
	}
	column("CLUSTER", func(a service.Addon) string { return a.Cluster })
	column("NAME", func(a service.Addon) string { return a.Name })
	column("STATE", func(a service.Addon) string { return string(a.State) })
	column("VERSION", func(a service.Addon) string { return a.Version })
	if wide {
		column("RELEASE NAMESPACE", func(a service.Addon) string { return a.ReleaseNamespace })
		column("REVISION", revisionOf)
	}
	column("MESSAGE", func(a service.Addon) string { return a.Message })
	return header, rows
}

func revisionOf(addon service.Addon) string {
	if addon.Revision == 0 {
		return ""
	}
	return strconv.Itoa(int(addon.Revision))
}
