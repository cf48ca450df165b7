package embedded

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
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
			Name: APIServer, After: []string{Etcd},
			Probe: &agentapi.Probe{URL: url("https", ports.API) + "/readyz", CAFile: p.path("pki", "ca.crt"), ClientFile: p.path("pki", "admin.pem")},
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
			Name: Server, After: []string{APIServer}, Env: serverEnvironment(p.Home), Probe: &agentapi.Probe{URL: url("http", ports.Server) + "/readyz"},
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
