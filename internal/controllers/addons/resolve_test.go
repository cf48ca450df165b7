package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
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

func TestTheIdentityOfAChartIsThatOfTheFirstRelease(t *testing.T) {
	source := &secrets{data: map[string]map[string][]byte{"values": {"a.yaml": []byte("password: hush")}}}
	chart := &v1.Chart{
		Repository: "https://charts.test", Name: "app", Version: "1.0.0", Namespace: "apps", ValuesSecret: "values",
		Values: &runtime.RawExtension{Raw: []byte(`{"b": 1, "a": 2}`)}, APIVersions: []string{"b/v1", "a/v1"},
	}
	resolver := Resolver{Secrets: source, State: &store.State{Salt: []byte("salt")}}
	resolved, err := resolver.Resolve(t.Context(), []v1.Addon{{Name: "app", Chart: chart}})
	want := []drivers.Addon{{Name: "app", Chart: "ad7430f8d5cac57c", Namespace: "apps"}}
	if err != nil || !slices.Equal(resolved.Addons, want) || len(resolved.Options) > 0 {
		t.Errorf("got %+v: %v", resolved, err)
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
