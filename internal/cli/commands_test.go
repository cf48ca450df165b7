package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/kballard/go-shellquote"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/memcluster"
)

// fixture is a management cluster in memory, with no controllers, that commands reach on loopback.
// It also makes an empty directory the working directory, which has its kubeconfig in the file config.
type fixture struct {
	*memcluster.Cluster
	t *testing.T
}

// newFixture takes objects as "KIND NAME FIELDS".
func newFixture(t *testing.T, objects ...string) fixture {
	m := fixture{memcluster.New(t), t}
	for _, object := range objects {
		parts := strings.SplitN(object+" ", " ", 3)
		m.Create(parts[0], parts[1], parts[2])
	}
	server := httptest.NewServer(&httputil.ReverseProxy{Transport: m.Cluster, Rewrite: func(*httputil.ProxyRequest) {}})
	t.Cleanup(server.Close)
	t.Chdir(t.TempDir())
	t.Setenv("KUBECONFIG", "config")
	m.write("config", kubeconfig(server.URL))
	return m
}

func kubeconfig(server string) string {
	return fmt.Sprintf(`{
		"current-context": "m", "contexts": [{"name": "m", "context": {"cluster": "m", "namespace": %q}}],
		"clusters": [{"name": "m", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}]
	}`, memcluster.Namespace, server)
}

func (m fixture) write(name, content string) { m.Must(os.WriteFile(name, []byte(content), 0o644)) }

// want runs a command line with no terminal. On success, stdout must contain the text. On failure, stderr must.
func (m fixture) want(line, stdin string, code int, text string) {
	m.t.Helper()
	args, err := shellquote.Split(line)
	m.Must(err)
	stdout, stderr, got := run(m.t, stdin, slices.Insert(args, 1, "--kubeconfig=config")...)
	printed := stdout
	if code != 0 {
		printed = stderr
	}
	if got != code || !strings.Contains(printed, text) {
		m.t.Errorf("slipway %s: exit status %d, want %d with %q\nstdout: %s\nstderr: %s", line, got, code, text, stdout, stderr)
	}
}

func TestWhatCommandsWriteAndRefuse(t *testing.T) {
	const (
		ready   = "Cluster a status: {observedGeneration: 1, phase: Ready}"
		paused  = "Cluster a spec: {paused: true}, status: {observedGeneration: 1, phase: Paused}"
		pending = "Cluster a spec: {approval: Manual}, status: {observedGeneration: 1, plan: {hash: abc}}"
		held    = "Operation o spec: {clusterName: a, type: Rotate, keys: [Encryption], holdAfter: Trust}, status: {phase: Held}"
	)
	for _, test := range []struct {
		line    string
		objects []string
		code    int
		text    string
		writes  string
	}{
		{"approve a abc", []string{pending}, 0, "plan abc approved", "PATCH clusters/a"},
		{"approve a --yes", []string{pending}, 0, "plan abc approved", "PATCH clusters/a"},
		{"approve a old --yes", []string{pending}, 1, "is abc by now", ""},

		// An empty value comes from a variable that a script has not set. It must not mean more than the script has asked for.
		{"approve a ''", []string{pending}, 2, "hash is empty", ""},
		{"kubeconfig a --user ''", []string{ready}, 2, "cannot be empty", ""},
		{"move a --yes --to-kubeconfig ''", []string{ready}, 2, "must name the management cluster", ""},

		{"move a --all --to-context m", []string{ready}, 2, "name the clusters, or give --all", ""},
		{"move --all --abort --to-context m", []string{ready}, 0, "", ""},

		{"delete cluster a --yes --wait=false", []string{paused}, 0, "will be deleted when the pause ends", "DELETE clusters/a"},
		{"delete host/h --yes --abandon", []string{"Host h"}, 2, "is for a cluster or a machine", ""},
		{"driver remove x", []string{"Driver x"}, 0, "driver/x deleted", "DELETE drivers/x"},

		{"retry a", []string{paused}, 0, "is tried again when the pause ends", "PATCH clusters/a"},
		{"retry a --wait", []string{paused}, 1, "it is paused", "PATCH clusters/a"},
		{"rotate-certs a --hold-after trust", []string{ready}, 2, "is for a rotation of keys", ""},
		{"rotate-certs a --ca --yes --hold-after later", []string{ready}, 2, "takes Trust or Reissue", ""},
		{"rotate-certs a --continue", []string{ready}, 1, "no unfinished rotation", ""},
		{"rotate-certs a --continue --wait=false", []string{ready, held}, 0, "operation/o is requested", "PATCH operations/o"},

		{"join-command a --roles worker,master", []string{ready}, 2, `"master" is not`, ""},
		{"join-command a --ttl 721h", []string{ready}, 2, "a --ttl of up to", ""},
		{"join-command a", []string{"Cluster a spec: {engine: {driver: imported}}"}, 1, "takes no hosts", ""},

		{"up", []string{ready}, 0, " kubeconfig a --kubeconfig config > a.kubeconfig", ""},
		{"up", []string{paused}, 0, "", ""},

		{"__complete why ''", []string{ready}, 0, "a\n:4\n", ""},
		{"__complete delete hosts ''", []string{ready, "Host h"}, 0, "h\n:4\n", ""},
		{"__complete node reboot ''", []string{ready, "Machine m"}, 0, "m\n:4\n", ""},
	} {
		t.Run(test.line, func(t *testing.T) {
			m := newFixture(t, test.objects...)
			m.want(test.line, "", test.code, test.text)
			m.WantWrites(test.writes)
		})
	}
}

func TestUpAppliesNothingWhileAHostsKeyIsMissing(t *testing.T) {
	m := newFixture(t)
	const host = "{apiVersion: slipway.dev/v1, kind: Host, metadata: {name: h}, spec: {address: 192.0.2.10, credentialSecret: ssh}}"
	m.want("up -f -", host, 2, "`slipway host key ssh FILE -n test --kubeconfig config`")
	m.WantWrites("")
}

func TestWhichKeysARotationReplaces(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                       "[] ",
		"--encryption-key":                       "[Encryption] ",
		"--service-account-key --encryption-key": "[Encryption ServiceAccount] ",
		"--ca --hold-after reissue":              "[Authorities Encryption ServiceAccount] Reissue",
	} {
		t.Run(flags, func(t *testing.T) {
			m := newFixture(t, "Cluster a")
			m.want("rotate-certs a --yes --wait=false "+flags, "", 0, "is requested")
			all, err := m.Client.Operations(memcluster.Namespace).List(t.Context(), metav1.ListOptions{})
			if err != nil || len(all.Items) != 1 {
				t.Fatalf("the Operations are %v: %v", all, err)
			}
			spec := all.Items[0].Spec
			if got := fmt.Sprintf("%v %s", spec.Keys, spec.HoldAfter); spec.Type != v1.OperationRotate || got != want {
				t.Errorf("the spec is %+v, want %s", spec, want)
			}
		})
	}
}

func TestARolloutIsNotWaitedForWhileItsClusterIsPaused(t *testing.T) {
	for phase, code := range map[string]int{"Ready": 0, "Paused": 1} {
		t.Run(phase, func(t *testing.T) {
			m := newFixture(t)
			cluster := m.Create("Cluster", "a", "status: {observedGeneration: 1, phase: "+phase+"}")
			m.Create("MachineDeployment", "a-w", "status: {observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]}", cluster)
			m.want("rollout status a w", "", code, []string{"machinedeployment/a-w is rolled out", "cluster a is paused"}[code])
		})
	}
}

func TestARefusedCommandLeavesItsOutputFileAlone(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		line string
		code int
		text string
	}{
		{"support-bundle a out", 1, "file exists"},
		{"snapshot decrypt config out --key-file config", 2, "out exists"},
		{"backup create out --passphrase-file out", 2, "at least 12 characters"},
		{"backup create out --recipient " + identity.String(), 2, "must be a public key"},
	} {
		t.Run(test.text, func(t *testing.T) {
			m := newFixture(t, "Cluster a")
			m.write("out", "mine")
			m.want(test.line, "", test.code, test.text)
			if content, err := os.ReadFile("out"); string(content) != "mine" {
				t.Errorf("the file starts with %.20q: %v", content, err)
			}
			if files, _ := filepath.Glob("*"); !slices.Equal(files, []string{"config", "out"}) {
				t.Errorf("the directory has %q", files)
			}
		})
	}
}

func TestAnInterruptedCommandSaysThatItCanBeRepeated(t *testing.T) {
	newFixture(t, "Cluster a")
	t.Setenv("SLIPWAY_HOME", t.TempDir())
	ctx, interrupt := context.WithCancelCause(t.Context())
	interrupt(errInterrupted)
	var stdout, stderr strings.Builder
	code := Run(ctx, []string{"retry", "a", "--wait", "--kubeconfig=config"}, nil, &stdout, &stderr)
	if code != 1 || stdout.Len() > 0 || !strings.HasPrefix(stderr.String(), "error: interrupted; nothing is lost") {
		t.Errorf("exit status %d: %s%s", code, &stdout, &stderr)
	}
}

func TestAnImportOverwritesNoOtherCredential(t *testing.T) {
	imported := func(secret, status string) string {
		return "Cluster a spec: {engine: {driver: imported, credentialSecret: " + secret + "}}, status: {" + status + "}"
	}
	for _, test := range []struct {
		object string
		code   int
		text   string
	}{
		{"Secret a-import", 1, "no import created it"},
		{imported("mine", ""), 1, "a kubeconfig of your own in Secret mine"},
		{imported("a-import", "apiEndpoint: 'https://other.example.com'"), 2, "give --yes if it has moved"},
	} {
		t.Run(test.text, func(t *testing.T) {
			source := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				t.Errorf("the cluster to import got %s %s", r.Method, r.URL)
			}))
			defer source.Close()
			m := newFixture(t, test.object)
			m.want("import a --from-kubeconfig -", kubeconfig(source.URL), test.code, test.text)
			m.WantWrites("")
		})
	}
}
