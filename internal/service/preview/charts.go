package preview

import v1 "slipway.dev/slipway/pkg/apis/v1"

// ChartChange is what installing, upgrading or uninstalling the chart of one add-on would do.
type ChartChange struct {
	Addon   string         `json:"addon"`
	Objects []ObjectChange `json:"objects,omitempty"`
	// Hooks are in the order in which they would run.
	Hooks []Hook `json:"hooks,omitempty"`
	// Note says why the lists are missing, or may differ from what happens.
	Note string `json:"note,omitempty"`
}

// ObjectChange is what becomes of one of a chart's objects.
type ObjectChange struct {
	// Verb is Create, Update, Delete or Keep.
	Verb v1.Verb `json:"verb"`
	// Object is the kind, and the namespace and name.
	Object string `json:"object"`
	// Fields are those that an Update changes.
	Fields []Field `json:"fields,omitempty"`
}

// Hook is a Helm hook that would run.
type Hook struct {
	// Event is Helm's name for when it runs, such as pre-upgrade.
	Event  string `json:"event"`
	Object string `json:"object"`
}
