package naming

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestTextBecomesADNSLabel(t *testing.T) {
	for text, want := range map[string]string{"a--b": "a--b", "Web_01.Example.COM": "web-01-example-com", "-x-": "x", "…": ""} {
		if got := DNSLabel(text, 20); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}

func TestLongNamesThatDifferAtTheEndStayDistinct(t *testing.T) {
	first, second := DNSLabel("production-eu.worker.one", 19), DNSLabel("production-eu.worker.two", 19)
	if first == second || len(first) > 19 || len(validation.IsDNS1123Label(first)) > 0 {
		t.Errorf("they become %q and %q", first, second)
	}
}

func TestARegistryIsWrittenAsInImageNames(t *testing.T) {
	for text, want := range map[string]string{
		"localhost": "", "depot:5000": "", "registry.example.com:5000/team/base": "",
		"depot":                        "needs a dot or a port",
		"https://registry.example.com": "no scheme or password",
		"ann:secret@example.com":       "no scheme or password",
		"example.com/Team":             "as written in image names",
	} {
		if err := CheckRegistry(text); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q: %v", text, want, err)
		}
	}
}

func TestOnlyANearNameIsSuggested(t *testing.T) {
	known := []string{"replica", "replicas", "controlPlane", "id"}
	for word, want := range map[string]string{
		"replicsa":      `; did you mean "replica"?`,
		"Replicas":      `; did you mean "replicas"?`,
		"control_plane": `; did you mean "controlPlane"?`,
		"network":       "",
		"xy":            "",
	} {
		if got := Suggest(word, known); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
