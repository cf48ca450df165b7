package cli

import (
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/memcluster"
)

// newAddonFixture has the clusters dev, prod and bare, and the cluster far in another namespace.
func newAddonFixture(t *testing.T) fixture {
	m := newFixture(t, "Cluster bare", "Cluster prod spec: {addons: [{name: dns, secret: dns}]}, status: {addons: [{name: dns, state: Ready}]}",
		`Cluster dev spec: {addons: [{name: new, secret: new}, {name: web, chart: {secret: web}}]}, status: {addons: [
		{name: web, state: Failed, version: 1.2.3, namespace: shop, revision: 4, message: "a hook has failed"},
		{name: old, state: Progressing, message: "it is being uninstalled"}]}`)
	m.Patch("Cluster", "prod", "metadata: {labels: {tier: gold}}")
	far := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "far"}, Spec: v1.ClusterSpec{Addons: []v1.Addon{{Name: "cni", Secret: "cni"}}}}
	_, err := m.Client.Clusters("zone").Create(t.Context(), far, metav1.CreateOptions{})
	m.Must(err)
	return m
}

func TestGetAddonsListsTheSpecsAndThenThoseBeingRemoved(t *testing.T) {
	newAddonFixture(t)
	const (
		header  = "CLUSTER|NAME|STATE|VERSION|MESSAGE\n"
		pending = "dev|new|Progressing|no status has been reported yet\n"
		removed = "dev|old|Progressing|it is being uninstalled\n"
		dev     = pending + "dev|web|Failed|1.2.3|a hook has failed\n" + removed
		prod    = "prod|dns|Ready|\n"
	)
	gap := regexp.MustCompile(` {2,}`)
	for args, want := range map[string]string{
		"addons":                            header + dev + prod,
		"addon dev":                         header + dev,
		"addons/prod":                       header + prod,
		"addons prod bare dev":              header + prod + dev,
		"addons -l tier=gold":               header + prod,
		"addons -l slipway.dev/cluster=dev": header + dev,
		"addons -n zone":                    header + "far|cni|Progressing|no status has been reported yet\n",
		"addons -A -l slipway.dev/cluster!=dev": "NAMESPACE|" + header + memcluster.Namespace + "|" + prod +
			"zone|far|cni|Progressing|no status has been reported yet\n",
		"addons dev -o wide": "CLUSTER|NAME|STATE|VERSION|RELEASE NAMESPACE|REVISION|MESSAGE\n" +
			pending + "dev|web|Failed|1.2.3|shop|4|a hook has failed\n" + removed,
	} {
		stdout, stderr, code := run(t, "", strings.Fields("get --kubeconfig=config "+args)...)
		if got := gap.ReplaceAllString(stdout, "|"); code != 0 || got != want {
			t.Errorf("slipway get %s: exit status %d: %s\ngot:\n%s\nwant:\n%s", args, code, stderr, got, want)
		}
	}
}

func TestGetAddonsAnswersProgramsAndMistakes(t *testing.T) {
	m := newAddonFixture(t)
	m.want("get addons dev -o json", "", 0, `"releaseNamespace": "shop"`)
	m.want("get addons prod -o yaml", "", 0, "items:\n- cluster: prod\n  name: dns\n  namespace: "+memcluster.Namespace+"\n  state: Ready\n")
	m.want("get addons bare -o json", "", 0, `"items": []`)
	m.want("get addons dev nope", "", 1, `there is no cluster "nope" in namespace `+memcluster.Namespace)
	m.want("get addons -l 'a b'", "", 2, "--selector")
	m.want("get adons", "", 2, `did you mean "addons"`)
	m.want("delete addons dev --yes", "", 2, `unknown kind "addons"`)
	stdout, stderr, code := run(t, "", "get", "--kubeconfig=config", "addons", "bare")
	if code != 0 || stdout != "" || !strings.Contains(stderr, "No add-ons") {
		t.Errorf("exit status %d: %s%s", code, stdout, stderr)
	}
}

func TestAnAddonsStatusCannotControlTheTerminal(t *testing.T) {
	newFixture(t, `Cluster dev status: {addons: [{name: web, state: Failed, version: "\e[2J", namespace: "\e[2J", message: "\e]0;title\a\u009b2J\r\x7f"}]}`)
	for _, format := range []string{"wide", "json", "yaml"} {
		stdout, stderr, _ := run(t, "", "get", "--kubeconfig=config", "addons", "-o", format)
		if !strings.Contains(stdout, "title") || strings.ContainsAny(stdout, "\x1b\a\u009b\r\x7f") {
			t.Errorf("-o %s: %q %s", format, stdout, stderr)
		}
	}
}

func TestOnlyGetCompletesAddons(t *testing.T) {
	newAddonFixture(t)
	complete := func(words string) string {
		stdout, _, _ := run(t, "", append(strings.Fields("__complete "+words+" --kubeconfig=config"), "")...)
		return stdout
	}
	if got := complete("get"); !strings.Contains(got, "addons\n") {
		t.Errorf("get: %s", got)
	}
	if got := complete("get addons"); !strings.HasPrefix(got, "bare\ndev\nprod\n") {
		t.Errorf("get addons: %s", got)
	}
	if got := complete("delete"); !strings.Contains(got, "clusters\n") || strings.Contains(got, "addons") {
		t.Errorf("delete: %s", got)
	}
}
