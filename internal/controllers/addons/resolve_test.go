package addons

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
)

// configMaps returns a manifest with a ConfigMap for each name.
func configMaps(names ...string) (manifest string) {
	for _, name := range names {
		manifest += "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: '" + name + "'}}\n"
	}
	return manifest
}

func plain(name string, objects ...string) drivers.Addon {
	return drivers.Addon{Name: name, Manifest: configMaps(objects...)}
}

func rendered(name, chart string, objects ...string) drivers.Addon {
	return drivers.Addon{Name: name, Manifest: configMaps(objects...), Chart: chart, Namespace: "default"}
}

func specWith(addons ...drivers.Addon) *store.Spec {
	return &store.Spec{Hash: "hash of " + describe(addons), Config: drivers.Configuration{Addons: addons}}
}

// describe writes add-ons as "name@chart[objects]".
func describe(addons []drivers.Addon) string {
	var parts []string
	for _, addon := range addons {
		objects, _ := workload.ParseObjects(addon.Manifest)
		var names []string
		for _, object := range objects {
			names = append(names, object.GetName())
		}
		parts = append(parts, fmt.Sprint(strings.TrimSuffix(addon.Name+"@"+addon.Chart, "@"), names))
	}
	return strings.Join(parts, " ")
}

// secrets has the data of Secrets by their names, and collects what is to be redacted.
type secrets struct {
	data     map[string]map[string][]byte
	redacted []string
}

func (s *secrets) Get(_ context.Context, name string, _ corev1.SecretType) (*corev1.Secret, error) {
	return &corev1.Secret{Data: s.data[name]}, nil
}

func (*secrets) Login(context.Context, string, corev1.SecretType) (username, password string, err error) {
	return "", "", nil
}

func (s *secrets) Redact(values ...string) { s.redacted = append(s.redacted, values...) }

func TestAPendingChartKeepsItsObjectsAndThoseThatMayHaveMovedIntoIt(t *testing.T) {
	type list = []drivers.Addon
	pendingChart := rendered("app", "v2")
	for name, c := range map[string]struct {
		previous, spec       list
		requested, effective string
	}{
		"a new chart is left out":       {list{plain("a", "x")}, list{plain("a", "x"), pendingChart}, "a[x] app@v2[]", "a[x]"},
		"a changed chart stays as is":   {list{rendered("app", "v1", "x")}, list{pendingChart, plain("b", "y")}, "app@v2[x] b[y]", "app@v1[x] b[y]"},
		"a manifest becomes a chart":    {list{plain("app", "x")}, list{pendingChart}, "app@v2[x]", "app[x]"},
		"a removed add-on stays":        {list{plain("cni", "x")}, list{pendingChart}, "app@v2[]", "cni[x]"},
		"a removed object stays":        {list{plain("a", "x", "y")}, list{plain("a", "x", "z"), pendingChart}, "a[x z] app@v2[]", "a[x z] a[y]"},
		"an object moves out of it":     {list{rendered("app", "v1", "x", "y")}, list{pendingChart, plain("b", "y")}, "app@v2[x] b[y]", "app[x] b[y]"},
		"a renamed add-on is not twice": {list{plain("a", "x")}, list{plain("b", "x"), pendingChart}, "b[x] app@v2[]", "b[x]"},
	} {
		pending := map[string]bool{"app": true}
		requested, effective, err := keepPrevious(c.spec, pending, c.previous)
		if err != nil || describe(requested) != c.requested || describe(effective) != c.effective {
			t.Errorf("%s: requested are %s and effective are %s: %v", name, describe(requested), describe(effective), err)
		}
		// Otherwise the spec's hash would change with each reconcile.
		if _, again, _ := keepPrevious(c.spec, pending, effective); !slices.Equal(again, effective) {
			t.Errorf("%s: once %s is applied, it becomes %s", name, describe(effective), describe(again))
		}
	}
}

func TestThePreviousAddonsAreNotThoseOfAFailedChange(t *testing.T) {
	applied, attempt, failure := specWith(plain("applied")), specWith(plain("attempt")), &store.Failure{}
	for _, c := range []struct {
		state store.State
		want  string
	}{
		{store.State{}, ""},
		{store.State{Applied: applied}, "applied[]"},
		{store.State{Applied: applied, Attempt: attempt}, "attempt[]"},
		{store.State{Applied: applied, Attempt: attempt, Failure: failure}, "applied[]"},
		{store.State{Attempt: attempt, Failure: failure}, "attempt[]"},
	} {
		if got := describe(previousAddons(&c.state)); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestTheIdentityOfAChartIsThatOfTheFirstRelease(t *testing.T) {
	source := &secrets{data: map[string]map[string][]byte{"values": {"a.yaml": []byte("password: hush")}}}
	chart := &v1.Chart{
		Repository: "https://charts.test", Name: "app", Version: "1.0.0", Namespace: "apps", ValuesSecret: "values",
		Values: &runtime.RawExtension{Raw: []byte(`{"b": 1, "a": 2}`)}, APIVersions: []string{"b/v1", "a/v1"},
	}
	resolver := Resolver{Secrets: source, State: &store.State{Salt: []byte("salt")}, KubeVersion: "v1.34.3"}
	resolved, err := resolver.Resolve(t.Context(), []v1.Addon{{Name: "app", Chart: chart}})
	want := []drivers.Addon{{Name: "app", Chart: "ad7430f8d5cac57c", Namespace: "apps"}}
	if err != nil || !slices.Equal(resolved.Effective, want) || resolved.WaitingFor != "" {
		t.Errorf("a plan, which fetches nothing, got %+v: %v", resolved, err)
	}
	if !slices.Equal(source.redacted, []string{"hush"}) {
		t.Errorf("it redacts %q", source.redacted)
	}
}

func TestAnAddonThatCanNeverWorkIsRefused(t *testing.T) {
	source := &secrets{data: map[string]map[string][]byte{"x": {"a": []byte(configMaps("x"))}, "text": {"a": []byte("hush"), "b": nil}}}
	for want, specs := range map[string][]v1.Addon{
		"ConfigMap x is also in addon a": {{Name: "a", Manifest: configMaps("x")}, {Name: "b", Secret: "x"}},
		"is not YAML documents":          {{Name: "a", Secret: "text"}},
		"is not a YAML mapping":          {{Name: "a", Chart: &v1.Chart{ValuesSecret: "text"}}},
		"must have one key":              {{Name: "a", Chart: &v1.Chart{Secret: "text"}}},
	} {
		_, err := Resolver{Secrets: source, State: &store.State{}}.Resolve(t.Context(), specs)
		if !errors.Is(err, drivers.ErrInvalidConfig) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestAChartIsFetchedAgainAfterADelayAndRenderedOnce(t *testing.T) {
	root := company.Root(t)
	archive := company.Chart(t, map[string]string{"templates/a.yaml": configMaps("{{ randAlpha 20 | lower }}")})
	var up atomic.Bool
	var downloads atomic.Int32
	host := company.Serve(t, company.Secure(t, company.Listen(t), root, "127.0.0.1"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(archive)
	}))
	specs := []v1.Addon{{Name: "app", Chart: &v1.Chart{URL: "https://" + host}}, {Name: "other", Manifest: configMaps("x")}}
	resolver := Resolver{Secrets: &secrets{}, State: &store.State{}, Renderer: &Renderer{}, Route: egress.Route{CAs: root.Cert}, Now: time.Now()}
	resolveUntil := func(waitingFor string, wantDownloads int32) (resolved Resolved) {
		t.Helper()
		await.Nil(t, func() (err error) {
			resolved, err = resolver.Resolve(t.Context(), specs)
			if err != nil || !strings.Contains(resolved.WaitingFor, waitingFor) || waitingFor == "" && resolved.WaitingFor != "" {
				return fmt.Errorf("want to wait for %q: %+v: %w", waitingFor, resolved, err)
			}
			return nil
		})
		if downloads.Load() != wantDownloads {
			t.Fatalf("there were %d downloads, want %d", downloads.Load(), wantDownloads)
		}
		return resolved
	}
	resolveUntil("version is not known", 0)
	resolver.KubeVersion = "v1.34.3-eks-1"
	if resolved := resolveUntil("503", 1); describe(resolved.Effective) != "other[x]" || resolved.RetryAfter != chartRetry {
		t.Errorf("while the repository is down, it gives %+v", resolved)
	}
	up.Store(true)
	resolveUntil("503", 1)
	resolver.Now = resolver.Now.Add(chartRetry)
	first := resolveUntil("", 2).Effective

	resolver.State.Applied, resolver.Renderer, resolver.KubeVersion = specWith(first...), &Renderer{}, "v1.35.0"
	if again := resolveUntil("", 2).Effective; len(first) != 2 || !slices.Equal(again, first) {
		t.Errorf("it was %+v, and after a restart and an upgrade it is %+v", first, again)
	}
}

func TestTheValuesOfSecretsAreFound(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, "
	for name, test := range map[string]struct {
		manifest string
		want     []string
	}{
		"data, also decoded":      {secret + "data: {a: aHVzaA==}}", []string{"aHVzaA==", "hush"}},
		"data that is not base64": {secret + "data: {a: hush!}}", []string{"hush!"}},
		"stringData, not decoded": {secret + "stringData: {a: aHVzaA==}}", []string{"aHVzaA=="}},
		"a null and a number":     {secret + "stringData: {a: null, b: 12345678, c: hush}}", []string{"12345678", "hush"}},
		"a Secret in a List":      {"{apiVersion: v1, kind: List, items: [" + secret + "stringData: {a: hush}}]}", []string{"hush"}},
		"a ConfigMap":             {"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: no Secret}}", nil},
	} {
		got := SecretValues([]drivers.Addon{{Manifest: test.manifest}})
		if slices.Sort(got); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
