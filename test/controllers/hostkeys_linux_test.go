package controllers

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/security/hostkey"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/sshserver"
	"slipway.dev/slipway/test/support/testenv"
)

func TestTheCLIVerifiesHostKeys(t *testing.T) {
	e := &env{Env: testenv.Namespace(t)}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("SUDO_USER", "")
	write := func(name, text string) string {
		path := filepath.Join(home, name)
		e.Must(os.MkdirAll(filepath.Dir(path), 0o700))
		e.Must(os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	key, gateKey := sshserver.Ed25519(), sshserver.Ed25519()
	server, gate := sshserver.Start(t, key), sshserver.Start(t, gateKey)
	gate.Behind.Store(server)
	e.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": sshserver.PrivateKey()})
	hostFile := func(name, login string) string {
		return write("host.yaml", fmt.Sprintf("{apiVersion: slipway.dev/v1, kind: Host, metadata: {name: %s}, spec: {credentialSecret: key, %s}}", name, login))
	}
	run := func(code int, text string, args ...string) {
		t.Helper()
		clitest.Want(t, "", append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace), code, text)
	}
	wantKey := func(name, want string) {
		t.Helper()
		host, err := e.API.Hosts(e.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		if want == "" && !apierrors.IsNotFound(err) || want != "" && (err != nil || host.Spec.HostKey != want) {
			t.Fatalf("Host %s should have the key %q: %+v, %v", name, want, host, err)
		}
	}
	direct := fmt.Sprintf("address: 127.0.0.1, port: %d", server.Port)
	text, fingerprint := hostkey.Text(key.PublicKey()), ssh.FingerprintSHA256(key.PublicKey())

	for _, command := range []string{"up", "apply"} {
		run(2, "--accept-new-host-keys", command, "-f", hostFile("unknown", direct), "--yes")
	}
	if output, _ := e.answering("n", "apply", "-f", hostFile("unknown", direct)); !strings.Contains(output, fingerprint) {
		t.Errorf("the question has no fingerprint: %s", output)
	}
	wantKey("unknown", "")
	e.answering("y", "apply", "-f", hostFile("asked", direct))
	wantKey("asked", text)
	run(0, fingerprint, "apply", "-f", hostFile("accepted", direct), "--accept-new-host-keys")
	run(0, "unchanged", "apply", "-f", hostFile("accepted", direct))
	wantKey("accepted", text)
	run(0, "Nothing would change", "plan", "-f", hostFile("accepted", direct))

	write(".ssh/known_hosts", knownhosts.Line([]string{server.Address}, gateKey.PublicKey()))
	run(2, "known_hosts:1 has", "apply", "-f", hostFile("changed", direct), "--accept-new-host-keys")
	wantKey("changed", "")
	run(2, "the Host expects the key", "apply", "-f", hostFile("accepted", direct))

	write(".ssh/known_hosts", knownhosts.Line([]string{server.Address}, key.PublicKey())+"\n"+knownhosts.Line([]string{gate.Address}, gateKey.PublicKey()))
	run(0, "created", "apply", "-f", hostFile("known", direct))
	wantKey("known", text)
	run(0, "hostKey: "+text, "convert", write("cluster.yml", fmt.Sprintf("nodes: [{%s, role: [controlplane, etcd, worker]}]", direct)))
	behind := fmt.Sprintf("address: behind, bastion: {address: 127.0.0.1, port: %d}", gate.Port)
	run(0, fingerprint, "apply", "-f", hostFile("behind", behind), "--accept-new-host-keys")
	wantKey("behind", text)
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	e.Must(err)
	e.Must(closed.Close())
	unreachable := fmt.Sprintf("address: 127.0.0.1, port: %d", closed.Addr().(*net.TCPAddr).Port)
	run(0, "created", "apply", "-f", hostFile("later", unreachable), "--accept-new-host-keys")
	run(2, "is not in known_hosts", "apply", "-f", hostFile("later", unreachable+", trustFirstHostKey: false"))
	if server.Logins.Load() > 0 {
		t.Error("the command line has logged in to the Host")
	}
}

func TestTheServerLogsInOnlyWhereItKnowsTheKey(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	e.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": sshserver.PrivateKey()})
	key := sshserver.Ed25519()
	for name, c := range map[string]struct{ patch, want string }{
		"unknown": {"metadata: {labels: {a: b}}", "spec.hostKey is not set, so Slipway does not log in. It offers the ssh-ed25519 key " +
			ssh.FingerprintSHA256(key.PublicKey())},
		"given":    {fmt.Sprintf("spec: {hostKey: %q}", ssh.FingerprintSHA256(key.PublicKey())), "runs nothing"},
		"pinned":   {fmt.Sprintf("metadata: {annotations: {slipway.dev/host-key: %q}}", hostkey.Text(key.PublicKey())), "runs nothing"},
		"trusting": {"spec: {trustFirstHostKey: true}", "runs nothing"},
	} {
		server := sshserver.Start(t, key)
		e.Apply("Host", name, fmt.Sprintf("{address: 127.0.0.1, port: %d, credentialSecret: key}", server.Port))
		e.Patch("Host", name, c.patch)
		e.Apply("Cluster", name, "{controlPlane: {machine: {driver: ssh, config: {host: "+name+"}}}}")
		e.Await(name, v1.ClusterPending, c.want)
		if loggedIn := server.Logins.Load() > 0; loggedIn == (name == "unknown") {
			t.Errorf("%s: logged in: %t", name, loggedIn)
		}
	}
}
