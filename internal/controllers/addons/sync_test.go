package addons

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/helm"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/fakeobjects"
)

// native is an engine that applies the ConfigMap coredns itself.
var native = drivers.Info{SystemObjects: []string{"/ConfigMap/default/coredns"}}

var (
	early = Timing{When: drivers.AddonsEarly}
	due   = Timing{When: drivers.AddonsDue}
)

func TestAddonsComeLastUnlessTheEngineMayNeedThem(t *testing.T) {
	old, next := specWith(plain("a", "x")), specWith(plain("a", "y"))
	access, failure := &store.Access{}, &store.Failure{}
	failed := store.Addons{Failure: &store.Failure{Hash: next.Hash}}
	for name, c := range map[string]struct {
		state  store.State
		record store.Addons
		engine drivers.Info
		asked  Timing
		change Change
		want   Work
	}{
		"nothing has changed":  {state: store.State{Applied: old}},
		"the engine is done":   {state: store.State{Applied: next}, want: Work{next, due}},
		"a newer spec is due":  {state: store.State{Applied: next}, change: Change{Due: true}},
		"a newer spec is held": {state: store.State{Applied: next}, change: Change{Held: true}, want: Work{next, early}},
		"they wait for other add-ons": {
			state: store.State{Applied: old, Attempt: next}, record: store.Addons{Accepted: digest(next.Config.Addons)},
			change: Change{Due: true}, want: Work{next, due},
		},
		"they and the change failed":   {state: store.State{Applied: old, Attempt: next, Failure: failure}, record: failed},
		"that change is tried again":   {state: store.State{Applied: old, Attempt: next}, record: failed, change: Change{Due: true}, want: Work{next, early}},
		"an operation is running":      {state: store.State{Applied: next, Busy: "Restore"}},
		"the engine is at work":        {state: store.State{Applied: old, Attempt: next, Access: access}},
		"the change has failed":        {state: store.State{Applied: old, Attempt: next, Failure: failure}},
		"the engine asks":              {state: store.State{Applied: old, Attempt: next}, asked: due, want: Work{next, due}},
		"the engine asks early":        {state: store.State{Applied: old, Attempt: next}, asked: early, want: Work{next, early}},
		"they were applied early":      {state: store.State{Attempt: next}, record: store.Addons{AppliedEarly: digest(next.Config.Addons)}, asked: early},
		"a new cluster has an API":     {state: store.State{Attempt: next, Access: access}, want: Work{next, early}},
		"a new cluster has no API":     {state: store.State{Attempt: next}},
		"a new cluster has failed":     {state: store.State{Attempt: next, Access: access, Failure: failure}},
		"system objects have priority": {state: store.State{Attempt: next, Access: access}, engine: native},
	} {
		c.record.Applied, c.state.Addons = digest(old.Config.Addons), &c.record
		got, isDue := Next(&c.state, c.engine, c.asked, c.change)
		if isDue != (c.want.Spec != nil) || isDue && !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, due: %t", name, got, isDue)
		}
	}
}

// fixture is a Syncer whose saves are logged among the writes to its cluster.
type fixture struct {
	Syncer
	t       *testing.T
	cluster fakeobjects.Cluster
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, Syncer: Syncer{State: &store.State{Addons: &store.Addons{}}, Engine: native, Now: time.Now()}}
	f.Connect = func(context.Context) (prune.Client, error) { return &f.cluster, nil }
	f.Save = func(context.Context) error {
		f.cluster.Log = append(f.cluster.Log, fmt.Sprint("save ", len(f.State.Addons.Objects)))
		return nil
	}
	return f
}

// sync checks what one Sync does, and whether the add-ons then count as applied.
func (f *fixture) sync(timing Timing, spec *store.Spec, want string, applied bool) Result {
	f.t.Helper()
	f.cluster.Log = nil
	result, err := f.Sync(f.t.Context(), Work{Spec: spec, Timing: timing})
	if got := strings.Join(f.cluster.Log, ", "); err != nil || got != want || manifestsApplied(f.State, spec) != applied {
		f.t.Fatalf("it did %q, want %q; want them applied: %t; the result is %+v: %v", got, want, applied, result, err)
	}
	return result
}

// deployed records a chart's release as deployed with the objects of its manifest.
func (f *fixture) deployed(chart drivers.Addon) *store.Release {
	release := &store.Release{Ref: helm.Ref{Name: chart.Name, Namespace: chart.Namespace}, Chart: chart.Chart}
	release.Deployed = &helm.Deployed{Revision: 1, Manifest: chart.Manifest}
	f.State.Addons.Releases = append(f.State.Addons.Releases, release)
	return release
}

func TestOnlyTheObjectsThatHaveChangedAreApplied(t *testing.T) {
	f := newFixture(t)
	job := drivers.Addon{Name: "once", Manifest: "{apiVersion: batch/v1, kind: Job, metadata: {name: job}}"}
	f.sync(due, specWith(job, plain("a", "x")), "save 2, apply job, apply x", true)
	f.sync(due, specWith(job, plain("a", "x", "y")), "save 3, apply y", true)
	moved := specWith(job, plain("a", "x"), plain("b", "y"))
	f.sync(due, moved, "save 3", true)
	Invalidate(f.State)
	f.sync(due, moved, "save 3, apply x, apply y", true)
}

func TestAManifestWaitsForItsDependencyAndHoldsUpNothingElse(t *testing.T) {
	f := newFixture(t)
	f.sync(due, specWith(plain("app", "old"), plain("gone", "z")), "save 2, apply old, apply z", true)
	db := plain("db", "x")
	spec := specWith(plain("app", "new"), db)
	spec.AddonOptions = map[string]store.AddonOptions{"app": {DependsOn: []string{"db"}}}
	f.sync(due, spec, "save 3, apply x, delete z", false)
	if Pending(f.State, spec) {
		t.Error("the engine waits for an add-on that waits for another")
	}
	f.State.Addons.Health = map[string]store.AddonHealth{"db": {Of: manifestDigest(db), State: v1.AddonReady}}
	f.sync(due, spec, "save 3, apply new, delete old", true)
}

func TestAnObjectThatMayMoveIntoAChartIsNotPruned(t *testing.T) {
	f := newFixture(t)
	f.sync(due, specWith(plain("a", "x", "y")), "save 2, apply x, apply y", true)
	chart := rendered("app", "v1", "x")
	f.sync(due, specWith(chart), "save 2", false)
	// What leaves in a later edit has not moved there, and what was spared stays so.
	f.sync(due, specWith(chart, plain("b", "z")), "save 3, apply z", false)
	f.sync(due, specWith(chart), "save 3, delete z", false)
	f.State.Addons.Releases = nil
	f.deployed(chart)
	f.sync(due, specWith(chart), "save 2, delete y", true)
	if result := f.sync(due, specWith(chart, plain("a", "x")), "", false); !errors.Is(result.Failure, drivers.ErrInvalidConfig) {
		t.Errorf("an object that a chart has too gives %+v", result)
	}
}

func TestTheChartsThatTheFirstReleaseRenderedBecomeReleasesOnce(t *testing.T) {
	applied := specWith(plain("a", "x"), rendered("app", "v1", "y"))
	const engine = `{"objectsApplied":"1","objects":[{"apiVersion":"v1","kind":"ConfigMap","name":"x"},{"apiVersion":"v1","kind":"ConfigMap","name":"y"}]}`
	state := &store.State{Driver: "native", Engine: []byte(engine), Applied: applied}
	if err := errors.Join(Prepare(state, native, applied), Prepare(state, native, applied)); err != nil {
		t.Fatal(err)
	}
	record := state.Addons
	if len(record.Releases) != 1 || record.Releases[0].Deployed.Manifest != configMaps("y") || Applied(state, applied) || !isApplied(record, plain("a", "x")) {
		t.Errorf("the record is %+v", record)
	}
	if got := planOf(t, state, applied.Config.Addons...); got != nil {
		t.Errorf("the same spec would do %q", got)
	}
}

func TestObjectsAreStoredThenAppliedInOrderThenPruned(t *testing.T) {
	f := newFixture(t)
	const namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: apps}}"
	other := drivers.Addon{Name: "b", Manifest: configMaps("y") + "---\n" + namespace}
	first, second := specWith(plain("a", "x", "coredns"), other), specWith(plain("a", "z"))
	f.sync(due, first, "save 3, apply apps, apply x, apply y", true)
	f.sync(Timing{When: drivers.AddonsEarly, Except: []string{"/ConfigMap/default/z"}}, second, "save 3", false)
	if _, isDue := Next(&store.State{Attempt: second, Addons: f.State.Addons}, native, early, Change{}); !isDue {
		t.Error("the object that was left out counts as applied early")
	}
	f.sync(early, second, "save 4, apply z", false)
	if Applied(f.State, first) {
		t.Error("going back to the first add-ons would do nothing")
	}
	if result := f.sync(due, second, "save 4, delete y, delete x", true); len(result.Events) != 1 {
		t.Errorf("want an event for the Namespace: %+v", result)
	}
	Invalidate(f.State)
	f.sync(due, second, "save 1, apply z", true)
	f.sync(due, specWith(), "save 1, delete z", true)
}

func TestNothingIsAppliedUnlessItWasStored(t *testing.T) {
	f := newFixture(t)
	f.Save = func(context.Context) error { return errors.New("conflict") }
	if _, err := f.Sync(t.Context(), Work{specWith(plain("a", "x")), due}); err == nil || len(f.cluster.Log) > 0 {
		t.Errorf("it did %q: %v", f.cluster.Log, err)
	}
}

func TestAnAPIServerIsWaitedForOnlyIfThereAreObjects(t *testing.T) {
	f := newFixture(t)
	f.Connect = func(context.Context) (prune.Client, error) { return nil, errors.New("it is down") }
	f.sync(due, specWith(plain("a", "coredns")), "save 0", true)
	if result := f.sync(due, specWith(plain("a", "x")), "", false); result.Progress.Done() || result.Failure != nil {
		t.Errorf("got %+v", result)
	}
}

func TestARefusalPrunesNothingAndFailsOnlyOnceNodesCouldRunAWebhook(t *testing.T) {
	f := newFixture(t)
	f.sync(due, specWith(plain("a", "old")), "save 1, apply old", true)
	f.cluster.Refuse = map[string]error{"x": errors.New("the webhook does not answer")}
	spec := specWith(plain("a", "x", "y"))
	for _, step := range []struct {
		after   time.Duration
		lacking string
		fails   bool
	}{{0, "", false}, {time.Hour, "the pod network", false}, {time.Minute, "", false}, {2 * time.Minute, "", true}} {
		f.Now, f.Lacking = f.Now.Add(step.after), step.lacking
		result := f.sync(due, spec, map[bool]string{true: "save 3, apply y", false: "save 3"}[step.after == 0], false)
		if (result.Failure != nil) != step.fails || (result.Wait == nil) != step.fails || !strings.HasSuffix(result.Progress.WaitingFor, step.lacking) {
			t.Errorf("%+v: got %+v", step, result)
		}
	}
	if !Pending(f.State, spec) {
		t.Error("the engine does not wait for the add-ons")
	}
	f.State.Addons.Failure = &store.Failure{Hash: spec.Hash}
	if Pending(f.State, spec) || !Pending(f.State, specWith(plain("a", "y"))) {
		t.Error("the engine must wait for the corrected add-ons, and not for the failed ones")
	}
	f.cluster.Refuse = nil
	f.sync(due, spec, "save 3, apply x, delete old", true)
	if f.State.Addons.Failure != nil {
		t.Error("the failure is still recorded")
	}
}

func planOf(t *testing.T, state *store.State, requested ...drivers.Addon) (lines []string) {
	t.Helper()
	actions, err := Plan(state, native, "c", specWith(requested...))
	if err != nil {
		t.Fatal(err)
	}
	for _, action := range actions {
		lines = append(lines, fmt.Sprint(action.Verb, " ", action.Target, map[bool]string{true: "!"}[action.Disruptive]))
	}
	return lines
}

func TestAPlanMarksDeletionsAndChangedChartsAsDisruptive(t *testing.T) {
	f := newFixture(t)
	manifest, chart := plain("a", "x", "coredns"), rendered("app", "v1", "y")
	f.State.Applied = specWith(manifest, chart)
	f.deployed(chart)
	f.sync(due, f.State.Applied, "save 1, apply x", true)
	for _, c := range []struct {
		requested []drivers.Addon
		want      []string
	}{
		{[]drivers.Addon{manifest, chart}, nil},
		{[]drivers.Addon{chart}, []string{"Delete ConfigMap x!"}},
		{[]drivers.Addon{manifest, rendered("app", "v2", "y")}, []string{"Update addon/app!"}},
		{[]drivers.Addon{manifest, chart, rendered("new", "v1")}, []string{"Create addon/new"}},
		{[]drivers.Addon{plain("a", "x", "y")}, []string{"Update cluster/c", "Delete addon/app!"}},
		{nil, []string{"Delete ConfigMap x!", "Delete addon/app!", "Delete ConfigMap y!"}},
	} {
		if got := planOf(t, f.State, c.requested...); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", describe(c.requested), got, c.want)
		}
	}
}

func TestTheNativeEnginesInventoryIsCarriedOverWithoutItsSystemObjects(t *testing.T) {
	ref := func(name string) string { return `{"apiVersion":"v1","kind":"ConfigMap","name":"` + name + `"}` }
	inventory := `"objects":[` + ref("coredns") + `,` + ref("x") + `,` + ref("theirs") + `],"retained":{"/ConfigMap/default/theirs":"it is theirs"}`
	applied := specWith(plain("a", "x", "theirs"))
	for name, c := range map[string]struct {
		engine  string
		attempt *store.Spec
		applied bool
	}{
		"at rest":         {engine: `{` + inventory + `,"objectsApplied":"1"}`, applied: true},
		"after a restore": {engine: `{` + inventory + `}`},
		"during a change": {engine: `{` + inventory + `,"objectsApplied":"2"}`, attempt: specWith()},
	} {
		state := &store.State{Driver: "native", Engine: []byte(c.engine), Applied: applied, Attempt: c.attempt}
		if err := errors.Join(Prepare(state, native, nil), Prepare(state, native, nil)); err != nil {
			t.Fatal(err)
		}
		if got := planOf(t, state); !slices.Equal(got, []string{"Keep ConfigMap theirs", "Delete ConfigMap x!"}) {
			t.Errorf("%s: removing the add-on would do %q", name, got)
		}
		if Applied(state, applied) != c.applied || state.Addons.SentToEngine {
			t.Errorf("%s: the record is %+v", name, state.Addons)
		}
	}
	bare := &store.State{Driver: "native", Engine: []byte(`{"objects":[` + ref("coredns") + `]}`), Applied: specWith()}
	if err := Prepare(bare, native, nil); err != nil || bare.Addons != nil {
		t.Errorf("a cluster without add-ons got the record %+v: %v", bare.Addons, err)
	}
}

func TestAPluginGetsAddonsOnlyIfItHasHadThemBefore(t *testing.T) {
	spec, plugin := specWith(plain("a", "x")), drivers.Info{}
	gets := func(state *store.State, engine drivers.Info) bool {
		if err := Prepare(state, engine, spec); err != nil {
			t.Fatal(err)
		}
		return ForEngine(state, engine, spec.Config.Addons) != nil
	}
	fresh := &store.State{}
	before := gets(fresh, plugin)
	fresh.Applied = spec
	if before || gets(fresh, plugin) || !gets(fresh, native) {
		t.Error("in a new cluster, only an engine with system objects must get add-ons")
	}

	f := newFixture(t)
	f.State, f.Engine = &store.State{Driver: "plugin", Applied: spec}, plugin
	before = gets(f.State, plugin)
	f.sync(due, spec, "save 1, apply x", true)
	if !before || !gets(f.State, plugin) {
		t.Error("the add-ons have vanished from the configuration of a plugin that may prune them")
	}
	f.sync(due, specWith(), "save 1, delete x", true)
	if gets(f.State, plugin) {
		t.Error("the plugin still gets add-ons after it has seen the last one removed")
	}
}

func TestTheWayBackFromAddonsThatFailIsKeptUntilNewerOnesWork(t *testing.T) {
	f := newFixture(t)
	good, bad := specWith(plain("app", "x")), specWith(plain("app", "y"))
	prepare := func(desired *store.Spec) {
		if err := Prepare(f.State, native, desired); err != nil {
			t.Fatal(err)
		}
	}
	f.State.Applied = good
	f.sync(due, good, "save 1, apply x", true)
	prepare(bad)
	f.State.Applied, f.cluster.Refuse = bad, map[string]error{"y": errors.New("refused")}
	f.sync(due, bad, "save 2", false)
	prepare(bad)
	if !IsRollback(f.State, good) {
		t.Errorf("the way back is lost: %+v", f.State.Addons)
	}
	f.cluster.Refuse = nil
	f.sync(due, bad, "save 2, apply y, delete x", true)
	prepare(bad)
	if IsRollback(f.State, good) {
		t.Errorf("an older spec still counts as a rollback: %+v", f.State.Addons)
	}
}
