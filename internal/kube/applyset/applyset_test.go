package applyset

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/fakeobjects"
)

func parse(t *testing.T, documents ...string) []Object {
	t.Helper()
	objects, err := Parse(drivers.Addon{Name: "a", Manifest: strings.Join(documents, "\n---\n")})
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func object(kind, metadata string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {%s}}", kind, metadata)
}

func TestPruningDoesWhatItsPlanShows(t *testing.T) {
	kept := object("ConfigMap", "name: kept")
	before := parse(t, object("Namespace", "name: shop"), object("Namespace", "name: kube-system"), kept, object("ConfigMap", "name: first"),
		object("ConfigMap", "name: marked, annotations: {slipway.dev/prune: 'false'}"), object("ConfigMap", "name: last"))
	var inventory Inventory
	cluster := &fakeobjects.Cluster{}
	inventory.Record(before)
	if err := inventory.Apply(t.Context(), cluster, before); err != nil {
		t.Fatal(err)
	}

	wanted := parse(t, kept)
	var plan []string
	for _, action := range inventory.PlanPrune(wanted) {
		plan = append(plan, fmt.Sprint(action.Verb, " ", action.Target, " ", action.Disruptive))
	}
	want := []string{"Delete ConfigMap last true", "Keep ConfigMap marked false", "Delete ConfigMap first true", "Keep Namespace shop false"}
	if !slices.Equal(plan, want) {
		t.Errorf("the plan is %q, want %q", plan, want)
	}

	cluster.Log, cluster.Refuse = nil, map[string]error{"last": errors.New("refused")}
	if _, err := inventory.Prune(t.Context(), cluster, wanted); err == nil || len(inventory.Objects) != len(before) {
		t.Fatalf("after the error %v, the inventory has %v", err, inventory.Objects)
	}
	cluster.Refuse = nil
	events, err := inventory.Prune(t.Context(), cluster, wanted)
	if err != nil || !slices.Equal(cluster.Log, []string{"delete last", "delete first"}) || len(events) != 2 {
		t.Errorf("it did %q, with the events %v and the error %v", cluster.Log, events, err)
	}
	if len(inventory.Objects) != 1 || len(inventory.Retained) != 0 {
		t.Errorf("the inventory still has %+v", inventory)
	}
}

func TestAnObjectThatChangesItsNamespaceIsDeletedOnlyIfItsKindHasNamespaces(t *testing.T) {
	var inventory Inventory
	inventory.Record(parse(t, object("Zone", "name: gone, namespace: a"), object("Zone", "name: moved, namespace: a")))
	candidates := inventory.candidates(parse(t, object("Zone", "name: moved, namespace: b")))
	if len(candidates) != 2 || !candidates[0].Ref.IfNamespaced || candidates[1].Ref.IfNamespaced {
		t.Errorf("the candidates are %+v", candidates)
	}
}

func TestARefusedObjectHoldsUpNoOther(t *testing.T) {
	cluster := &fakeobjects.Cluster{Refuse: map[string]error{"bad": errors.New("refused")}}
	err := new(Inventory).Apply(t.Context(), cluster, parse(t, object("ConfigMap", "name: bad"), object("ConfigMap", "name: good")))
	if fmt.Sprint(err) != "addon a: ConfigMap bad: refused" || !slices.Equal(cluster.Log, []string{"apply good"}) {
		t.Errorf("it did %q, with the error %v", cluster.Log, err)
	}
}

func TestARefusalIsFinalIfTheObjectIsInvalidOrItHasLasted(t *testing.T) {
	for _, c := range []struct {
		err    error
		lasted time.Duration
		want   bool
	}{
		{errors.New("the webhook does not answer"), time.Minute, false},
		{errors.New("the webhook does not answer"), 3 * time.Minute, true},
		{apierrors.NewBadRequest("no"), 0, true},
		{apierrors.NewInvalid(schema.GroupKind{}, "a", nil), 0, true},
	} {
		if got := IsFinal(fmt.Errorf("addon a: %w", c.err), c.lasted); got != c.want {
			t.Errorf("%v for %s: got %t", c.err, c.lasted, got)
		}
	}
}

func TestAnUnknownKindNeedsAttentionUnlessTheAddonsMayDefineIt(t *testing.T) {
	const (
		crd      = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: w}, spec: {group: example.com, names: {kind: Widget}}}"
		operator = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}"
	)
	for _, c := range []struct {
		kind, addon    string
		needsAttention bool
	}{
		{"Deploymnet.apps", operator, true},
		{"Ingres.networking.k8s.io", operator, true},
		{"Widget.example.com", "", true},
		{"Widget.example.com", crd, false},
		{"Wigdet.example.com", crd + "\n---\n" + operator, true},
		{"Widget.example.com", operator, false},
	} {
		wait := Explain(&meta.NoKindMatchError{GroupKind: schema.ParseGroupKind(c.kind)}, parse(t, c.addon), false)
		if wait.Reason != reasonUnknownKind || wait.NeedsAttention != c.needsAttention {
			t.Errorf("%s beside %q: got %+v", c.kind, c.addon, wait)
		}
	}
}
