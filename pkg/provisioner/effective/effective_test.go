package effective

import (
	"strings"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

const plane = "controlPlane: {machine: {driver: idle}}\n"

func TestASpecIsResolvedOrRefusedOrWaitedFor(t *testing.T) {
	for name, c := range map[string]struct{ spec, createdBy, refusal, waits string }{
		"complete":          {spec: plane},
		"an unknown driver": {spec: "controlPlane: {machine: {driver: absent}}", waits: "Driver"},
		"a missing Secret":  {spec: plane + "registries: [{host: r.example.com, credentialSecret: absent}]", waits: "Configuration"},
		"an unfit Secret":   {spec: plane + "registries: [{host: r.example.com, credentialSecret: empty}]", refusal: v1.ReasonInvalidConfiguration},
		"invalid":           {spec: plane + "version: nonsense", refusal: v1.ReasonInvalidConfiguration},
		"another engine":    {spec: plane, createdBy: "other", refusal: "DriverChanged"},
	} {
		f := scopetest.New(t, c.spec)
		f.AddSecret("empty", v1.SecretTypeRegistry, "", nil)
		f.Scope.State.Driver = c.createdBy
		spec, out, err := Resolve(t.Context(), f.Scope)
		f.Must(err)
		refusal := ""
		if spec.Refusal != nil {
			refusal = spec.Refusal.Reason
		}
		if refusal != c.refusal || scopetest.Reasons(out) != c.waits || (spec.Desired != nil) != (c.refusal+c.waits == "") {
			t.Errorf("%s: refusal %+v, outcome %+v", name, spec.Refusal, out)
		}
	}
}

func TestTheVersionToRunNext(t *testing.T) {
	hold := &v1.VersionHold{ID: "hold", Version: "v1.32.3", SpecVersion: "v1.33.4"}
	for name, c := range map[string]struct {
		asked, resume string
		state         store.State
		next, target  string
		held          bool
	}{
		"the locked default":        {asked: `""`, next: "v1.32.3"},
		"one minor version":         {asked: "1.33.4", next: "v1.33.4"},
		"two minor versions":        {asked: "v1.34.3", next: "v1.33.", target: "v1.34.3"},
		"held after a restore":      {asked: "v1.33.4", state: store.State{VersionHold: hold}, next: "v1.32.3", held: true},
		"an earlier release's mark": {asked: "v1.33.4", state: store.State{Restored: true}, next: "v1.32.3", held: true},
		"resumed":                   {asked: "v1.33.4", resume: "hold", state: store.State{VersionHold: hold}, next: "v1.33.4"},
		"an earlier hold's resume":  {asked: "v1.33.4", resume: "old", state: store.State{VersionHold: hold}, next: "v1.32.3", held: true},
		"another version is asked":  {asked: "v1.33.5", state: store.State{VersionHold: hold}, next: "v1.33.5"},
	} {
		f := scopetest.New(t, plane+"version: "+c.asked)
		state := &f.Scope.State.State
		*state = c.state
		state.Applied = &store.Spec{Hash: "a", Config: drivers.Configuration{Version: "v1.32.3"}}
		f.Scope.Cluster.Annotations[v1.AnnotationResumeUpgrade] = c.resume
		spec, _, err := Resolve(t.Context(), f.Scope)
		if err != nil || spec.Desired == nil {
			t.Fatalf("%s: %v, %+v", name, err, spec.Refusal)
		}
		spec.RecordVersionHold(state)
		next := spec.Desired.Config.Version
		if !strings.HasPrefix(next, c.next) || spec.Desired.Target != c.target || (state.VersionHold != nil) != c.held || state.Restored {
			t.Errorf("%s: %s on the way to %q, with the hold %v", name, next, spec.Desired.Target, state.VersionHold)
		}
	}
}

func TestTheEndpointsPortIsTheEnginesUnlessTheSpecGivesOne(t *testing.T) {
	for _, c := range []struct {
		engine     int32
		spec, want string
	}{
		{0, "{host: api.example.com}", "api.example.com:6443"},
		{8443, "{host: api.example.com}", "api.example.com:8443"},
		{8443, "{host: api.example.com, port: 443}", "api.example.com:443"},
	} {
		f := scopetest.New(t, plane+"endpoint: "+c.spec)
		f.Engine.Description.APIPort = c.engine
		spec, _, err := Resolve(t.Context(), f.Scope)
		f.Must(err)
		if spec.Desired.Endpoint != c.want {
			t.Errorf("%+v: %s", c, spec.Desired.Endpoint)
		}
	}
}
