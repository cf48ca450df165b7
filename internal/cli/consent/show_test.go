package consent

import (
	"strings"
	"testing"

	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func shown(changes []preview.Change) string {
	var text strings.Builder
	ShowChanges(&text, changes)
	return text.String()
}

func chartUpgrade() []preview.Change {
	return []preview.Change{{
		Kind: "Cluster", Name: "dev",
		Fields: []preview.Field{{Path: "spec.addons[web].chart.version", From: `"1.0.0"`, To: `"2.0.0"`}},
		Plan:   &v1.Plan{Actions: []v1.Action{{Verb: v1.VerbUpdate, Target: "addon/web", Reason: "it has changed"}}},
		Charts: []preview.ChartChange{
			{
				Addon: "web",
				Objects: []preview.ObjectChange{
					{Verb: v1.VerbCreate, Object: "Service shop/web"},
					{Verb: v1.VerbUpdate, Object: "ConfigMap shop/web", Fields: []preview.Field{
						{Path: "data.added", To: `"inline"`}, {Path: "data.changed", From: `"1"`, To: `"2"`}, {Path: "data.removed", From: `"old"`},
					}},
					{Verb: v1.VerbDelete, Object: "Ingress shop/web"},
					{Verb: v1.VerbKeep, Object: "PersistentVolumeClaim shop/data"},
				},
				Hooks: []preview.Hook{{Event: "pre-upgrade", Object: "Job shop/migrate"}, {Event: "post-upgrade", Object: "Job shop/announce"}},
				Note:  "the chart generates random values",
			},
			{Addon: "db", Note: "the cluster is unreachable"},
			{Addon: "cache"},
		},
	}}
}

func TestAPlanShowsEachChartsObjectsHooksAndNote(t *testing.T) {
	const want = `cluster/dev
  ~ spec.addons[web].chart.version: "1.0.0" -> "2.0.0"
  Chart of add-on web:
    + Create Service shop/web
    ~ Update ConfigMap shop/web
        + data.added: "inline"
        ~ data.changed: "1" -> "2"
        - data.removed: "old"
    - Delete Ingress shop/web
      Keep PersistentVolumeClaim shop/data
    Hooks, in order:
       1. pre-upgrade: Job shop/migrate
       2. post-upgrade: Job shop/announce
    Note: the chart generates random values
  Chart of add-on db:
    Note: the cluster is unreachable
  Chart of add-on cache:
    No object would change.
  Actions, in order (! interrupts or destroys something, or removes a guard):
     1. Update addon/web: it has changed
`
	if got := shown(chartUpgrade()); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAPipelinesLogHasAChartsObjectsButNotTheirFields(t *testing.T) {
	changes := chartUpgrade()
	if got := shown(withoutFields(changes)); !strings.Contains(got, "~ Update ConfigMap shop/web") || strings.Contains(got, "inline") {
		t.Error(got)
	}
	if got := shown(changes); got != shown(chartUpgrade()) {
		t.Errorf("the plan itself has changed:\n%s", got)
	}
}

func TestAChartCannotControlTheTerminal(t *testing.T) {
	const text = "\x1b[2J\u009b2J\r"
	got := shown([]preview.Change{{Charts: []preview.ChartChange{{
		Addon: text, Note: text, Hooks: []preview.Hook{{Event: text, Object: text}},
		Objects: []preview.ObjectChange{{Verb: text, Object: text, Fields: []preview.Field{{Path: text, From: text, To: text}}}},
	}}}})
	if strings.ContainsAny(got, "\x1b\u009b\r") {
		t.Errorf("%q", got)
	}
}
