package embedded

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
	"slipway.dev/slipway/internal/security/dialpolicy"
)

// The management plane's processes. The two Kubernetes components have the same names as their binaries in a release.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	Server            = "slipway"
	ControllerManager = "kube-controller-manager"
)

// etcdMember is the name of etcd's one member.
const etcdMember = "plane"

// commandLineOnly lists the variables that the server neither gets nor stores for the next boot.
var commandLineOnly = []string{"SLIPWAY_HOME", "SLIPWAY_KUBECONFIG", "SLIPWAY_SSH_PASSPHRASE", "SLIPWAY_API_TOKEN"}

// environment returns the variables that the server inherits from this process: Slipway's own, and those that downloads need.
func (p Plane) environment() []string {
	kept := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		if slices.Contains(commandLineOnly, name) {
			return true
		}
		return name != "HOME" && name != "GOCOVERDIR" && !strings.HasSuffix(name, "_PROXY") &&
			!slices.ContainsFunc([]string{"SLIPWAY_", "SSL_CERT_", "DOCKER_", "MAMBA", "CONDA", "XDG_CACHE_"}, func(prefix string) bool {
				return strings.HasPrefix(name, prefix)
			})
	})
	return slices.Sorted(slices.Values(append(kept, "SLIPWAY_HOME="+string(p.Home))))
}

// serverEnvironment offers all drivers and lets the server dial loopback, unless the user has said otherwise.
// The embedded management plane has one user, who owns this machine, and its clusters are on loopback.
func (p Plane) serverEnvironment() []string {
	variables := p.environment()
	for name, value := range map[string]string{builtin.DisabledVariable: "", dialpolicy.DenyVariable: "link-local"} {
		if _, set := os.LookupEnv(name); !set {
			variables = append(variables, name+"="+value)
		}
	}
	return slices.Sorted(slices.Values(variables))
}

func (p Plane) environmentDigest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", p.environment())))
}

func (p Plane) apiProbe(ports Ports) *agentapi.Probe {
	return &agentapi.Probe{URL: url("https", ports.API) + "/readyz", CAFile: p.path("pki", "ca.crt"), ClientFile: p.path("pki", "admin.pem")}
}

// specs returns the named processes.
func (p Plane) specs(state State, names ...string) []supervisor.Spec {
	ports := state.Ports
	etcdCA, etcdCert, signingKey := p.path("pki", "etcd-ca.crt"), p.path("pki", "etcd.pem"), p.path("pki", "signing.key")
	clients, peers := url("https", ports.Etcd), url("https", ports.EtcdPeer)
	all := []agentapi.Process{
		{
			Name: Etcd,
			Command: []string{
				p.path("bin", Server), "etcd", "--name=" + etcdMember, "--data-dir=" + p.path(etcdDir), "--log-level=warn", "--quota-backend-bytes=8589934592",
				"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
				"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers, "--initial-cluster=" + etcdMember + "=" + peers,
				"--client-cert-auth", "--trusted-ca-file=" + etcdCA, "--cert-file=" + etcdCert, "--key-file=" + etcdCert,
				"--peer-client-cert-auth", "--peer-trusted-ca-file=" + etcdCA, "--peer-cert-file=" + etcdCert, "--peer-key-file=" + etcdCert,
				// A single member has nobody to lose an election to.
				"--heartbeat-interval=20", "--election-timeout=100", "--watch-progress-notify-interval=5s",
			},
			Probe:     &agentapi.Probe{URL: clients + "/readyz", CAFile: etcdCA, ClientFile: etcdCert},
			NeedsPath: p.path(etcdDir, "member"),
		},
		{
			Name: APIServer, After: []string{Etcd}, Probe: p.apiProbe(ports),
			Command: []string{
				p.path("bin", APIServer), "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", ports.API),
				"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--profiling=false",
				"--etcd-servers=" + clients, "--etcd-cafile=" + etcdCA, "--etcd-certfile=" + etcdCert, "--etcd-keyfile=" + etcdCert,
				"--tls-cert-file=" + p.path("pki", "apiserver.pem"), "--tls-private-key-file=" + p.path("pki", "apiserver.pem"),
				"--anonymous-auth=false", "--client-ca-file=" + p.path("pki", "ca.crt"), "--authorization-mode=RBAC",
				"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=" + signingKey, "--service-account-signing-key-file=" + signingKey,
				"--shutdown-watch-termination-grace-period=1s", "--encryption-provider-config=" + p.EncryptionKey(),
			},
		},
		{
			Name: Server, After: []string{APIServer}, Env: p.serverEnvironment(), Probe: &agentapi.Probe{URL: url("http", ports.Server) + "/readyz"},
			Command: []string{p.path("bin", Server), "serve", "--kubeconfig=" + p.Home.Kubeconfig(), fmt.Sprint("--listen=127.0.0.1:", ports.Server)},
		},
		{
			// The garbage collector discovers new kinds only twice a minute, so it starts after Slipway's CRDs are installed.
			Name: ControllerManager, After: []string{APIServer, Server},
			Command: []string{
				p.path("bin", ControllerManager), "--kubeconfig=" + p.Home.Kubeconfig(), "--leader-elect=false", "--secure-port=0",
				"--kube-api-qps=500", "--kube-api-burst=1000",
				"--controllers=garbage-collector-controller,namespace-controller,clusterrole-aggregation-controller,serviceaccount-controller",
			},
		},
	}
	// A renewal of the certificates restarts them all.
	admin, _ := os.ReadFile(p.path("pki", "admin.pem"))
	var specs []supervisor.Spec
	for _, process := range all {
		if slices.Contains(names, process.Name) {
			process.After = slices.DeleteFunc(process.After, func(name string) bool { return !slices.Contains(names, name) })
			binary, _ := os.Readlink(process.Command[0])
			specs = append(specs, supervisor.Spec{Process: process, Fingerprint: fmt.Sprintf("%s %x", binary, sha256.Sum256(admin))})
		}
	}
	return specs
}
