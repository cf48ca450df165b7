package drift

import (
	"encoding/json"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

func thing(t *testing.T, managers, spec string) *unstructured.Unstructured {
	objects, err := workload.ParseObjects("{apiVersion: a.test/v1, kind: Thing, metadata: {name: a, managedFields: [" + managers + "]}, spec: " + spec + "}")
	if err != nil {
		t.Fatal(err)
	}
	return objects[0]
}

func manages(manager, fields string) string {
	return "{manager: " + manager + ", fieldsV1: {'f:spec': " + fields + "}},"
}

func TestOnlyTheFieldsThatAnotherControllerHasTakenAreLeftOut(t *testing.T) {
	const spec = `{"labels":{"a":"1","b":"2"},"ports":[{"name":"web","port":80},{"port":443}],"size":1}`
	const port = `{'f:ports': {'k:{"port":80,"protocol":"TCP"}': `
	for name, c := range map[string]struct{ managers, want string }{
		"an edit by hand":     {manages("kubectl-edit", "{'f:size': {}}"), spec},
		"a shared field":      {manages("other", "{'f:size': {}}") + manages("own", "{'f:size': {}}"), spec},
		"a field that is not": {manages("other", "{'f:extra': {'f:inner': {}}}"), spec},
		"a field":             {manages("other", "{'f:size': {}}"), `{"labels":{"a":"1","b":"2"},"ports":[{"name":"web","port":80},{"port":443}]}`},
		"a map's entry": {manages("other", "{'f:labels': {'.': {}, 'f:a': {}}}"),
			`{"labels":{"b":"2"},"ports":[{"name":"web","port":80},{"port":443}],"size":1}`},
		"an item's field": {manages("other", port+"{'f:name': {}}}}"), `{"labels":{"a":"1","b":"2"},"ports":[{"port":80},{"port":443}],"size":1}`},
		"a whole item":    {manages("other", port+"{'.': {}, 'f:name': {}, 'f:port': {}}}}"), `{"labels":{"a":"1","b":"2"},"ports":[{"port":443}],"size":1}`},
	} {
		object := thing(t, "", spec)
		removeFieldsOfOthers(object, thing(t, c.managers, spec), "own")
		if got, _ := json.Marshal(object.Object["spec"]); string(got) != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAnObjectIsIntactOnlyIfItHasWhatIsWantedAndNobodyHasEditedIt(t *testing.T) {
	wanted := thing(t, "", "{size: 1, rules: [a]}")
	for _, c := range []struct {
		managers, spec string
		want           bool
	}{
		{"", "{size: 1, rules: [a], defaulted: true}", true},
		{"", "{size: 2, rules: [a]}", false},
		{"", "{rules: [a]}", false},
		{manages("kubectl-edit", "{'f:rules': {}}"), "{size: 1, rules: [a, b]}", false},
	} {
		if got := IsIntact(wanted, thing(t, c.managers, c.spec)); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
