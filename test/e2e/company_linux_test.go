package e2e

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/issuer"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/s3server"
	"slipway.dev/slipway/test/support/sshhosts"
)

// signOnExamples merges the OIDC and audit examples, with another issuer.
func (s *site) signOnExamples(issuerURL string) (spec v1.ClusterSpec) {
	spec.Components.APIServer.Args = map[string]string{}
	for _, name := range []string{"oidc.yaml", "audit.yaml"} {
		text, err := os.ReadFile(filepath.Join(repository, "examples", name))
		s.must(err)
		var example v1.Cluster
		s.must(yaml.UnmarshalStrict([]byte(strings.ReplaceAll(string(text), "https://login.example.com", issuerURL)), &example))
		spec.Files, spec.Addons = append(spec.Files, example.Spec.Files...), append(spec.Addons, example.Spec.Addons...)
		maps.Copy(spec.Components.APIServer.Args, example.Spec.Components.APIServer.Args)
	}
	return spec
}

func TestBehindAProxyAndUnderACompanyCA(t *testing.T) {
	prereq.All(t)
	const password = "the-proxys-password"
	s, root := newSite(t), company.Root(t)
	prereq.Program(t, "tinyproxy")
	prereq.Program(t, "curl")
	servers := sshhosts.New(t)
	gate, plane, worker := servers.Add("gate", "b"), servers.Add("plane", "a"), servers.Add("worker", "c")
	life, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	forward := func(h sshhosts.Host, address string) {
		way := &balancer.Balancer{}
		way.Set([]string{address}, nil)
		go way.Serve(life, s.listenIn(h.Host, address))
	}

	// All external services are on the loopback of the proxy's host, and only that host resolves their names.
	gate.As("root", `echo 127.0.0.1 registry.corp.test login.corp.test s3.corp.test slipway.corp.test >>/etc/hosts
printf 'Port 8888\nTimeout 600\nMaxClients 100\nLogLevel Connect\nLogFile "/var/log/proxy.log"\nBasicAuth nodes `+password+`\n' >/etc/proxy.conf
tinyproxy -c /etc/proxy.conf >/dev/null 2>&1`)
	// The server and the nodes share no network, so the proxy is at one port of each one's loopback.
	proxy := fmt.Sprint("127.0.0.1:", gate.Expose("8888"))
	forward(plane, proxy)
	forward(worker, proxy)
	var port int
	s.must(loopback.Ports(&port))
	s.env = []string{fmt.Sprint("SLIPWAY_JOIN_LISTEN=127.0.0.1:", port)}
	forward(gate, fmt.Sprint("127.0.0.1:", port))
	image, err := tarball.ImageFromPath(s.cache.Blobs().Path(s.release.Images[release.ImageCheck].SHA256), nil)
	s.must(err)
	chart := company.Chart(t, map[string]string{"templates/pod.yaml": `{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}
---
` + podOf("pulled", "registry.corp.test:5000/team/app:1", "serviceAccountName: app,")})
	company.Serve(t, company.Secure(t, s.listenIn(gate.Host, "127.0.0.1:5000"), root, "registry.corp.test"),
		company.Registry(t, map[string]ociv1.Image{"team/app:1": image, "charts/app:1.0.0": company.Artifact(t, chart)}))
	company.Serve(t, company.Secure(t, s.listenIn(gate.Host, "127.0.0.1:9000"), root, "s3.corp.test"),
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", s3server.Start(t))}))
	login := issuer.Start(t, issuer.Options{Listener: s.listenIn(gate.Host, "127.0.0.1:8443"), Host: "login.corp.test", Authority: root})

	spec, api := s.signOnExamples(login.URL), plane.Expose("6443")
	spec.Proxy, spec.TrustedCAs, spec.PKI.CASecret = &v1.Proxy{URL: "http://" + proxy, CredentialSecret: "proxy"}, root.Cert, "ca"
	spec.Endpoint = &v1.Endpoint{Host: "127.0.0.1", Port: int32(api), ExtraSANs: []string{"api.corp.test"}}
	appChart := &v1.Chart{Repository: "oci://registry.corp.test:5000/charts", Name: "app", Version: "1.0.0", Namespace: "apps"}
	spec.Addons = append(spec.Addons, v1.Addon{Name: "app", Chart: appChart})
	spec.Snapshots = &v1.Snapshots{S3: &v1.S3{Endpoint: "s3.corp.test:9000", Bucket: s3server.Bucket, CredentialSecret: "bucket"}}
	written, err := json.Marshal(spec)
	s.must(err)
	secret := func(name, kind, data string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: slipway.dev/%s, stringData: {%s}}\n---\n", name, kind, data)
	}
	authority := func(pair pki.Pair) string {
		return secret("ca", "ca", fmt.Sprintf("tls.crt: %q, tls.key: %q", pair.Cert, pair.Key))
	}
	intermediate := company.Intermediate(t, root, nil)
	s.slipway("up", "--wait=false", "-f", s.write("dev.yaml", authority(intermediate)+secret("proxy", "proxy", "username: nodes, password: "+password)+
		secret("bucket", "s3", "accessKey: "+s3server.AccessKey+", secretKey: "+s3server.SecretKey)+
		"{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: "+string(written)+"}"))
	forPlane := s.slipway("join-command", "dev", "--roles", "etcd,controlplane", "--address", fmt.Sprint("slipway.corp.test:", port))
	if output, _ := plane.TryAs("root", strings.ReplaceAll(forPlane, password, "wrong")); !strings.HasPrefix(output, "curl: (") {
		t.Fatalf("the proxy wants no password: %s", output)
	}
	plane.As("root", forPlane)
	worker.As("ops", s.slipway("join-command", "dev"))
	s.slipway("up", "--timeout", patience.String())
	s.connect()
	s.awaitOutput("running", "logs", "-n", "apps", "pulled")

	rootFile, nothing := s.write("root.crt", root.Cert), s.write("empty.kubeconfig", "")
	asEmployee := func(args ...string) []string {
		return append([]string{"--kubeconfig", nothing, "--server", fmt.Sprint("https://127.0.0.1:", api), "--certificate-authority", rootFile}, args...)
	}
	// OpenSSL builds chains in its own way.
	curl := func(host string, args ...string) string {
		resolve := fmt.Sprintf("api.corp.test:%d:127.0.0.1", api)
		address := fmt.Sprintf("https://%s:%d/api", host, api)
		output, err := s.try("", "curl", append(args, "-sS", "--noproxy", "*", "--cacert", rootFile, "--resolve", resolve, address)...)
		return fmt.Sprint(output, err)
	}
	t.Run("a user who trusts only the company's root logs in, and is audited", func(t *testing.T) {
		s := s.in(t)
		token := "--token=" + login.Token(issuer.Claims{Audience: "kubernetes", Email: "ann@corp.test", Groups: []string{"developers"}})
		s.awaitOutput("pulled", asEmployee(token, "get", "pods", "-n", "apps")...)
		_, err := s.try("", s.kubectlPath(), asEmployee(token, "get", "secrets", "-n", "apps")...)
		if err == nil || !strings.Contains(err.Error(), `"oidc:ann@corp.test" cannot list`) {
			t.Errorf("want her refused: %v", err)
		}
		await.Nil(t, func() error {
			_, err := plane.TryAs("root", `grep '"username":"oidc:ann@corp.test"' /var/log/kubernetes/audit.log >/tmp/ann
grep '"resource":"pods"' /tmp/ann | grep -q '"code":200'; grep '"resource":"secrets"' /tmp/ann | grep -q '"code":403'`)
			return err
		})
	})
	t.Run("a client certificate from the company's CA cannot log in", func(t *testing.T) {
		s := s.in(t)
		employee, err := intermediate.Issue(pki.Subject{CommonName: "bob", Groups: []string{"system:masters"}, Client: true}, time.Now())
		s.must(err)
		if got := curl("127.0.0.1", "--cert", s.write("bob.pem", employee.Cert+intermediate.Cert+employee.Key)); !strings.Contains(got, `"code": 401`) {
			t.Error(got)
		}
	})
	t.Run("a snapshot reaches the bucket", func(t *testing.T) {
		s := s.in(t)
		s.slipway("snapshot", "create", "dev", "first")
		s.awaitOutput("s3://", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "etcdsnapshot", "first")
	})
	t.Run("a CA that may sign only server certificates replaces the first", func(t *testing.T) {
		s := s.in(t)
		s.slipway("apply", "--yes", "-f", s.write("ca.yaml", authority(company.Intermediate(t, root, func(c *x509.Certificate) { c.MaxPathLenZero = true }))))
		await.NilWithin(t, patience, func() error {
			byAddress, byName := curl("127.0.0.1"), curl("api.corp.test")
			if !strings.Contains(byAddress, "SSL certificate problem") || !strings.Contains(byName, `"code": 403`) {
				return fmt.Errorf("by address: %s\nby name: %s", byAddress, byName)
			}
			return nil
		})
		s.slipway("up", "--timeout", patience.String())
		s.connect()
		s.awaitOutput("running", "logs", "-n", "apps", "pulled")
	})

	t.Run("the server downloads through its own proxy and trusts its own CAs", func(t *testing.T) {
		s := s.in(t)
		company.Serve(t, company.Secure(t, s.listenIn(gate.Host, "127.0.0.1:7443"), root, "registry.corp.test"), http.NotFoundHandler())
		s.env = append(s.env, "HTTPS_PROXY=http://nodes:"+password+"@"+proxy, "NO_PROXY=localhost", "SSL_CERT_FILE="+rootFile)
		s.slipway("up", "--timeout", patience.String())
		source := "{url: 'https://registry.corp.test:7443/far', sha256: " + strings.Repeat("a", 64) + "}"
		s.slipway("apply", "-f", s.write("driver.yaml", "{apiVersion: slipway.dev/v1, kind: Driver, metadata: {name: far}, spec: "+source+"}"))
		s.awaitOutput("the server answered 404", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "driver", "far", "-o", "yaml")
	})

	asked := regexp.MustCompile(`Request \(.*\): \w+ (\S+)`).FindAllStringSubmatch(gate.Run("cat /var/log/proxy.log"), -1)
	for _, request := range asked {
		if !strings.Contains(request[1], ".corp.test:") {
			t.Errorf("the proxy was asked for %s", request[1])
		}
	}
	if len(asked) == 0 {
		t.Error("the proxy's log has no request")
	}
	for _, h := range []sshhosts.Host{plane, worker} {
		if strings.Contains(h.Run("cat /proc/[0-9]*/cmdline /var/log/slipway/* || true"), password) {
			t.Errorf("a log or an argument on %s has the proxy's password", h.ID())
		}
	}
	s.slipway("delete", "--yes", "cluster", "dev", "--timeout", patience.String())
}

// in returns the site for use in a subtest.
func (s *site) in(t *testing.T) *site {
	inner := *s
	inner.t = t
	return &inner
}
