package validation

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func addonProblems(addons []v1.Addon) string {
	var p problems
	checkAddons(&p, field.NewPath("addons"), addons)
	return Text(p.sorted())
}

func TestAnAddonsDependenciesAndTimeoutAreChecked(t *testing.T) {
	const (
		cycle      = "the add-ons depend on each other in a cycle: "
		outOfRange = "addons[0].timeout: must be between 1s and 1h"
	)
	for name, test := range map[string]struct{ addons, want string }{
		"no add-ons":         {"", ""},
		"a later dependency": {"{name: a, dependsOn: [b]}, {name: b}", ""},
		"a diamond":          {"{name: a, dependsOn: [b, c]}, {name: b, dependsOn: [d]}, {name: c, dependsOn: [d]}, {name: d}", ""},
		"an unknown name":    {"{name: a}, {name: b, dependsOn: [a, c]}", `addons[1].dependsOn[1]: "c" is not the name of an add-on in spec.addons`},
		"an empty name":      {"{name: a, dependsOn: ['']}", `addons[0].dependsOn[0]: "" is not the name of an add-on in spec.addons`},
		"itself":             {"{name: a, dependsOn: [a]}", "addons[0].dependsOn[0]: an add-on cannot depend on itself"},
		"a cycle of two":     {"{name: a, dependsOn: [b]}, {name: b, dependsOn: [a]}", "addons[0].dependsOn: " + cycle + "a -> b -> a"},
		"a cycle with a way in and a way out": {
			"{name: in, dependsOn: [a]}, {name: a, dependsOn: [out, b]}, {name: b, dependsOn: [c]}, {name: c, dependsOn: [a]}, {name: out}",
			"addons[1].dependsOn: " + cycle + "a -> b -> c -> a",
		},
		"a cycle that the first add-on does not reach": {
			"{name: a}, {name: b, dependsOn: [a, c]}, {name: c, dependsOn: [b]}", "addons[1].dependsOn: " + cycle + "b -> c -> b",
		},
		"the shortest and longest timeouts": {"{name: a, timeout: 1s}, {name: b, timeout: 1h}", ""},
		"a timeout of zero":                 {"{name: a, timeout: 0s}", outOfRange},
		"too short a timeout":               {"{name: a, timeout: 999ms}", outOfRange},
		"too long a timeout":                {"{name: a, timeout: 1h1s}", outOfRange},
	} {
		var addons []v1.Addon
		if err := yaml.UnmarshalStrict([]byte("["+test.addons+"]"), &addons); err != nil {
			t.Fatal(err)
		}
		if got := addonProblems(addons); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// A search that followed every path through these add-ons would never finish.
func TestTheDensestDependenciesAreCheckedAndGiveOneProblem(t *testing.T) {
	addons := make([]v1.Addon, 128)
	for i := range addons {
		addons[i].Name = fmt.Sprint("a", i)
		for _, earlier := range addons[max(0, i-32):i] {
			addons[i].DependsOn = new(append(addons[i].Dependencies(), earlier.Name))
		}
	}
	if got := addonProblems(addons); got != "" {
		t.Error(got)
	}
	addons[0].DependsOn = &[]string{"a127"}
	if got := addonProblems(addons); strings.Count(got, "in a cycle") != 1 || !strings.HasSuffix(got, "a0 -> a127 -> a95 -> a63 -> a31 -> a0") {
		t.Error(got)
	}
}
