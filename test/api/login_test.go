package api

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/internal/server/api"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/issuer"
)

// logIn goes through the issuer with an empty jar of cookies, and returns the query that it ends at.
func (s *site) logIn(claims issuer.Claims) string {
	s.T.Helper()
	s.http.Jar, _ = cookiejar.New(nil)
	s.issuer.LogIn(claims)
	response, err := s.http.Get(s.url + "/auth/login")
	s.Must(err)
	s.Must(response.Body.Close())
	return response.Request.URL.RawQuery
}

func TestAnOIDCLoginActsAsThatPersonOnEveryReplica(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	jo := issuer.Claims{Email: "jo@example.com", Groups: []string{s.Namespace + "-editor", "system:masters"}}
	for i := range 150 {
		jo.Groups = append(jo.Groups, fmt.Sprintf("%036d", i))
	}
	if failure := s.logIn(jo); failure != "" {
		t.Fatalf("%s\n%s", failure, s.audited())
	}
	// A jar does not tell ports apart.
	second := s.replica(func(*api.Options) {})
	second.http.Jar = s.http.Jar
	second.call("", "GET", "/v1/session", "").want(http.StatusOK, `"user":"oidc:jo@example.com"`, `!"system:masters"`)
	second.call("", "GET", "/v1/namespaces/default/clusters", "").want(http.StatusForbidden, "oidc:jo@example.com")
	host := resource("Host", "h", "{address: 192.0.2.1, credentialSecret: key}")
	second.call("", "POST", s.in+"/hosts", host).want(http.StatusForbidden, "X-Requested-With")
	second.call("", "POST", s.in+"/hosts", host, "X-Requested-With", "test").want(http.StatusCreated)
	second.call("", "DELETE", "/v1/session", "", "X-Requested-With", "test").want(http.StatusOK)
	s.call("", "GET", s.in+"/hosts", "").want(http.StatusUnauthorized)
	s.call("", "GET", s.in+"/hosts", "", "Cookie", "__Host-slipway-session-0="+strings.Repeat("A", 200)).want(http.StatusUnauthorized)

	s.call(s.issuer.Token(jo), "GET", s.in+"/hosts", "").want(http.StatusOK, "192.0.2.1")
	for cause, claims := range map[string]issuer.Claims{
		"does not accept": {Email: jo.Email, Audience: "another"},
		"expired":         {Email: jo.Email, Expiry: time.Now().Add(-time.Hour).Unix()},
		"not verified":    {Email: jo.Email, EmailVerified: new(false)},
		"is missing":      {Subject: "1"},
	} {
		s.call(s.issuer.Token(claims), "GET", s.in+"/hosts", "").want(http.StatusUnauthorized, cause)
	}
	s.call(issuer.Start(t, issuer.Options{}).Token(issuer.Claims{Issuer: s.issuer.URL, Email: jo.Email}),
		"GET", s.in+"/hosts", "").want(http.StatusUnauthorized, "signature")

	if got := s.logIn(issuer.Claims{Email: jo.Email, Nonce: "of another login"}); got != "login=refused" {
		t.Errorf("a token of another login ends at %q", got)
	}
	s.call("", "GET", "/auth/callback?code=c&state=s", "")
	if s.call("", "GET", s.in+"/hosts", "").want(http.StatusUnauthorized); !strings.Contains(s.audited(), "has not started that login") {
		t.Errorf("the audit log lacks the refusal:\n%s", s.audited())
	}

	// A login that starts under another of the server's names ends under that of its URL.
	elsewhere := *s
	if elsewhere.url = strings.Replace(s.url, "127.0.0.1", "localhost", 1); elsewhere.logIn(jo) != "" {
		t.Errorf("a login from localhost fails:\n%.2000s", s.audited())
	}

	bare := s.replica(func(o *api.Options) { o.OIDC.Prefix = "" })
	bare.call(s.issuer.Token(jo), "GET", "/v1/session", "").want(http.StatusOK, `"user":"jo@example.com"`, "!system:masters")
	bare.call(s.issuer.Token(issuer.Claims{Email: "system:admin"}), "GET", s.in+"/hosts", "").want(http.StatusUnauthorized)
}

func TestTheIssuerIsReachedThroughTheProxyAndTrustedByTheCAFile(t *testing.T) {
	s := newSite(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	// Only the proxy knows this name.
	s.issuer = issuer.Start(t, issuer.Options{Listener: listener, Host: "issuer.test"})
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upstream, err := net.Dial("tcp", listener.Addr().String())
		if err != nil || r.Header.Get("Proxy-Authorization") != "Basic dTpw" || "https://"+r.Host != s.issuer.URL {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		tunnels.Add(1)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(upstream, conn); _ = upstream.Close() }()
		go func() { _, _ = io.Copy(conn, upstream); _ = conn.Close() }()
	}))
	defer proxy.Close()
	t.Setenv("HTTPS_PROXY", strings.Replace(proxy.URL, "//", "//u:p@", 1))
	t.Setenv("NO_PROXY", "127.0.0.1")
	token := s.issuer.Token(issuer.Claims{Email: "jo@example.com"})
	s.replica(func(o *api.Options) { o.OIDC.CAFile = "" }).call(token, "GET", "/v1/drivers", "").want(http.StatusServiceUnavailable, "unknown authority")
	if s.replica(func(*api.Options) {}).call(token, "GET", "/v1/session", "").want(http.StatusOK, "oidc:jo@example.com"); tunnels.Load() < 2 {
		t.Errorf("the proxy has seen %d connections", tunnels.Load())
	}
}

func TestAStandbyHasTheLeaderReachTheAgents(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Apply("Cluster", "a", small)
	s.Await("a", v1.ClusterReady, "")
	// The leader gives people a certificate that the standby knows nothing of, and is given another.
	authority, err := pki.NewAuthority("company", time.Now())
	s.Must(err)
	issue := func(name string) string {
		pair, err := authority.Issue(pki.Subject{CommonName: name, Hosts: []string{"127.0.0.1"}}, time.Now())
		s.Must(err)
		return string(pair.Bundle())
	}
	file := s.file(issue("first"))
	leader := strings.TrimPrefix(s.replica(func(o *api.Options) { o.CertFile, o.KeyFile = file, file }).url, "https://")
	for _, name := range []string{"first", "second"} {
		s.Must(os.WriteFile(file, []byte(issue(name)), 0o600))
		await.Nil(t, func() error {
			config := &tls.Config{RootCAs: x509.NewCertPool()}
			config.RootCAs.AppendCertsFromPEM([]byte(authority.Cert))
			conn, err := tls.Dial("tcp", leader, config)
			if err == nil && conn.Close() == nil && conn.ConnectionState().PeerCertificates[0].Subject.CommonName != name {
				err = fmt.Errorf("the certificate is not %s", name)
			}
			return err
		})
	}

	standby := func(leader string) *site {
		return s.replica(func(o *api.Options) {
			o.Leader = func(context.Context) string { return leader }
			o.Agents = func(context.Context) why.Agents {
				return func(*v1.Machine) (agentapi.Agent, error) { return nil, errors.New("no tunnel here") }
			}
		})
	}
	logs := s.in + "/clusters/a/machines/" + s.Names("a-w")[0] + "/logs?process=kubelet"
	standby(leader).call(s.editor, "GET", logs, "").want(http.StatusOK, "kubelet has started")
	standby(leader).call(s.viewer, "GET", logs, "").want(http.StatusForbidden)

	stranger := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("what is no replica has been given a token") }))
	stranger.Config.ErrorLog = log.New(io.Discard, "", 0)
	stranger.StartTLS()
	defer stranger.Close()
	alone := standby(stranger.Listener.Addr().String())
	alone.call(s.editor, "GET", logs, "").want(http.StatusServiceUnavailable, "no tunnel here")
	alone.call(s.viewer, "GET", s.in+"/clusters/a/why", "").want(http.StatusOK, "cluster/a")
}

// ui runs `slipway ui` until the test ends, and returns its link.
func (s *site) ui() string {
	output, input := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		var errors strings.Builder
		code := cli.Run(s.T.Context(), []string{"ui", "--kubeconfig", s.Kubeconfig, "-n", s.Namespace}, strings.NewReader(""), input, &errors)
		_ = input.CloseWithError(fmt.Errorf("exit status %d: %s", code, &errors))
	}()
	s.T.Cleanup(func() { <-ended })
	link, err := bufio.NewReader(output).ReadString('\n')
	s.Must(err)
	return strings.TrimSpace(link)
}

func TestTheLinkOfSlipwayUIWorksOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var code string
	s.url, code, _ = strings.Cut(s.ui(), "/#code=")
	s.call("", "GET", s.in+"/clusters", "").want(http.StatusUnauthorized)
	s.call(s.editor, "GET", s.in+"/clusters", "").want(http.StatusUnauthorized)
	s.call("", "POST", "/v1/session", `{"code": ""}`).want(http.StatusUnauthorized)
	s.call("", "POST", "/v1/session", `{"code": "`+code+`"}`, "Host", "rebound.test").want(http.StatusMisdirectedRequest)
	login := s.call("", "POST", "/v1/session", `{"code": "`+code+`"}`).want(http.StatusOK, "slipway-admin")
	s.call("", "POST", "/v1/session", `{"code": "`+code+`"}`).want(http.StatusUnauthorized, "has been used")
	token := parse[wire.Session](login).Token
	s.call(token, "POST", s.in+"/clusters?dryRun=true", resource("Cluster", "a", small)).want(http.StatusOK, "builds Kubernetes")
	if login.header.Get("Set-Cookie") != "" {
		t.Error("a cookie would go to every other port of this machine")
	}
}
