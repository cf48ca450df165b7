package preview

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner"
)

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

func changesAddon(plan v1.Plan) bool {
	return slices.ContainsFunc(plan.Actions, func(action v1.Action) bool { return strings.HasPrefix(action.Target, addons.TargetPrefix) })
}

func chartChanges(ctx context.Context, options provisioner.Options, clusters workload.Clients, cluster *v1.Cluster) (changes []ChartChange, err error) {
	hasAPI := builtin.RunsPods(cluster.Spec.Engine.Driver) &&
		!slices.ContainsFunc(cluster.Spec.Machines(), func(machine v1.MachineConfig) bool { return !builtin.RunsPods(machine.Driver) })
	if hasAPI {
		options.Workloads = clusters
	}
	previews, secrets, err := provisioner.PreviewCharts(ctx, options, cluster)
	for _, preview := range previews {
		change, compareErr := compareChart(preview, secrets)
		err = errors.Join(err, compareErr)
		changes = append(changes, change)
	}
	return changes, err
}

func compareChart(preview addons.ChartPreview, secrets *redact.Set) (change ChartChange, err error) {
	change = ChartChange{Addon: preview.Addon, Note: secrets.Text(preview.Note)}
	if preview.After == nil {
		return change, nil
	}
	var before []*unstructured.Unstructured
	if preview.Before != nil {
		if before, err = workload.ParseObjects(preview.Before.Manifest); err != nil {
			return change, err
		}
	}
	after, err := workload.ParseObjects(preview.After.Manifest)
	if err != nil {
		return change, err
	}
	secrets.Add(workload.SecretValues(slices.Concat(before, after))...)
	secrets.Add(preview.After.Secrets...)

	for _, crd := range preview.After.CRDs {
		verb := map[bool]v1.Verb{true: v1.VerbCreate, false: v1.VerbUpdate}[preview.Before == nil]
		change.Objects = append(change.Objects, ObjectChange{Verb: verb, Object: crd.String()})
	}
	change.Objects = append(change.Objects, compareObjects(before, after, preview.Uninstalls, secrets)...)
	for _, hook := range preview.After.Hooks {
		change.Hooks = append(change.Hooks, Hook{Event: hook.Event, Object: hook.Object.String()})
	}
	return change, nil
}

func compareObjects(before, after []*unstructured.Unstructured, uninstalls bool, secrets *redact.Set) (changes []ObjectChange) {
	leaving := map[string]*unstructured.Unstructured{}
	for _, object := range before {
		leaving[workload.RefOf(object).Key()] = object
	}
	for _, object := range after {
		ref := workload.RefOf(object)
		if old := leaving[ref.Key()]; old == nil {
			changes = append(changes, ObjectChange{Verb: v1.VerbCreate, Object: ref.String()})
		} else if fields := diffObject(old, object, secrets); len(fields) > 0 {
			changes = append(changes, ObjectChange{Verb: v1.VerbUpdate, Object: ref.String(), Fields: fields})
		}
		delete(leaving, ref.Key())
	}
	retainedBy := prune.Rule(before, uninstalls)
	for _, object := range before {
		if ref := workload.RefOf(object); leaving[ref.Key()] != nil {
			verb := map[bool]v1.Verb{true: v1.VerbDelete, false: v1.VerbKeep}[retainedBy(object) == ""]
			changes = append(changes, ObjectChange{Verb: verb, Object: ref.String()})
		}
	}
	return changes
}

// diffObject compares all the fields of two versions of a chart's object.
func diffObject(before, after *unstructured.Unstructured, secrets *redact.Set) []Field {
	flattenAll := func(object *unstructured.Unstructured) map[string]string {
		values := map[string]string{}
		for key, value := range object.Object {
			// What was decoded from JSON can be encoded again.
			text, _ := json.Marshal(value)
			flattenInto(values, key, text)
		}
		return values
	}
	return compareValues(flattenAll(before), flattenAll(after), func(path, value string) string {
		// A chart's checksum of a Secret would let a reader test guesses at it.
		isSecret := after.GetKind() == "Secret" && dataPath.MatchString(path) || secretPath.MatchString(path) || strings.Contains(path, "checksum/")
		if isSecret && value != "" {
			return Hidden
		}
		return secrets.Text(value)
	})
}
