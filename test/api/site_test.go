// Package api tests the REST API and the web UI against a real API server, with the chart's own roles.
package api

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server/api"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/issuer"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	// home is the namespace of the chart's release.
	home = "slipway"
	// password is in a Secret of each site, and in each log.
	password = "correct-horse-battery"
	small    = "{controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: 1, machine: {driver: simulated}}]}"
)

var chart struct {
	sync.Once
	server   *client.Client
	document *openapi3.T
	router   routers.Router
}

// install applies the chart's RBAC, and returns a client with the permissions that it gives the server.
func install(e *testenv.Env) *client.Client {
	helm, ctx := prereq.Program(e.T, "helm"), e.T.Context()
	chart.Do(func() {
		text, err := exec.Command(helm, "template", "slipway", "../../charts/slipway", "-n", home, "--kube-version=1.34.0",
			"--set=oidc.issuer=https://issuer.test,oidc.clientID=slipway,api.url=https://slipway.test").CombinedOutput()
		if err != nil {
			e.T.Fatalf("%v: %s", err, text)
		}
		objects, err := workload.ParseObjects("{apiVersion: v1, kind: Namespace, metadata: {name: " + home + "}}\n---\n" + string(text))
		e.Must(err)
		applier, err := workload.Connect(ctx, e.API.Config)
		e.Must(err)
		for _, object := range objects {
			if kind := object.GetKind(); kind == "Namespace" || kind == "ServiceAccount" || strings.Contains(kind, "Role") {
				if object.GetNamespace() == "" && kind != "Namespace" && !strings.HasPrefix(kind, "Cluster") {
					object.SetNamespace(home)
				}
				e.Must(applier.Apply(ctx, object))
			}
		}
		text, err = api.OpenAPI()
		e.Must(err)
		chart.document, err = openapi3.NewLoader().LoadFromData(text)
		e.Must(err)
		chart.router, err = legacy.NewRouter(chart.document)
		e.Must(err)
		server := clientWith(e, tokenOf(e, home, "slipway"))
		awaitRight(e, server, service.Right{Verb: "create", Resource: "secrets"}, home)
		chart.server = server
	})
	if chart.server == nil {
		e.T.Fatal("the chart's roles are not installed")
	}
	return chart.server
}

func tokenOf(e *testenv.Env, namespace, account string) string {
	token, err := e.API.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(e.T.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	e.Must(err)
	return token.Status.Token
}

func clientWith(e *testenv.Env, token string) *client.Client {
	config := rest.AnonymousClientConfig(e.API.Config)
	config.BearerToken = token
	c, err := client.New(config)
	e.Must(err)
	return c
}

func awaitRight(e *testenv.Env, c *client.Client, right service.Right, namespace string) {
	await.Nil(e.T, func() error {
		return (&service.Service{Caller: c}).Access().Require(e.T.Context(), right, namespace, "")
	})
}

// awaitDrivers waits until the built-in drivers have described themselves, which a page reads only once.
func awaitDrivers(e *testenv.Env) {
	for _, info := range slices.Concat(e.Server.Drivers.Engines(), e.Server.Drivers.MachineDrivers()) {
		await.Nil(e.T, func() error {
			driver, err := e.API.Drivers().Get(e.T.Context(), info.Name, metav1.GetOptions{})
			if err == nil && driver.Status.Engine == nil && driver.Status.Machine == nil {
				err = fmt.Errorf("driver %s is not described", info.Name)
			}
			return err
		})
	}
}

// member makes an account with one of the chart's roles in a namespace, which the OIDC group of that role there has too.
func member(e *testenv.Env, namespace, role string) (token string) {
	ctx, name := e.T.Context(), metav1.ObjectMeta{Name: role}
	_, err := e.API.Kube.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: name}, metav1.CreateOptions{})
	e.Must(err)
	_, err = e.API.Kube.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "slipway-" + role},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: role, Namespace: namespace}, {Kind: "Group", Name: "oidc:" + namespace + "-" + role}},
	}, metav1.CreateOptions{})
	e.Must(err)
	token = tokenOf(e, namespace, role)
	awaitRight(e, clientWith(e, token), service.On("list", "clusters"), namespace)
	return token
}

// site is a tenant's namespace with its controllers, and a replica of the API.
type site struct {
	*testenv.Env
	url, ca, audit string
	// in is the path of the namespace.
	in             string
	viewer, editor string
	issuer         *issuer.Issuer
	http           *http.Client
}

// talkative gives simulated machines a log.
type talkative struct{ agentapi.Agent }

func (talkative) Logs(_ context.Context, process string, _ int) (string, error) {
	return process + " has started\nit logs in with " + password + "\n<b>bold</b>\n", nil
}

func newSite(t *testing.T) *site {
	t.Helper()
	e := testenv.New(t, nil)
	install(e)
	awaitDrivers(e)
	e.PutSecret("cloud", v1.SecretTypeCredential, map[string]string{"password": password})
	s := &site{
		Env:    e,
		in:     "/v1/namespaces/" + e.Namespace,
		viewer: member(e, e.Namespace, "viewer"),
		editor: member(e, e.Namespace, "editor"),
		issuer: issuer.Start(t, issuer.Options{}),
	}
	return s.replica(func(*api.Options) {})
}

func (s *site) file(content string) string {
	name := filepath.Join(s.T.TempDir(), "file.yaml")
	s.Must(os.WriteFile(name, []byte(content), 0o600))
	return name
}

// replica starts another API for the same tenant.
func (s site) replica(adjust func(*api.Options)) *site {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.url, s.audit = "https://"+listener.Addr().String(), s.file("")
	audit, err := os.OpenFile(s.audit, os.O_WRONLY|os.O_APPEND, 0)
	s.Must(err)
	options := api.Options{
		Client: chart.server, URL: &url.URL{Scheme: "https", Host: listener.Addr().String()}, Audit: audit,
		Agents: func(context.Context) why.Agents {
			return func(m *v1.Machine) (agentapi.Agent, error) {
				agent, err := s.Server.Agent(m)
				return talkative{agent}, err
			}
		},
		OIDC: api.OIDC{
			Issuer: s.issuer.URL, ClientID: issuer.ClientID, ClientSecretFile: s.file(issuer.ClientSecret + "\r\n"), CAFile: s.file(s.issuer.CA),
			UsernameClaim: "email", GroupsClaim: "groups", Prefix: "oidc:",
		},
	}
	adjust(&options)
	replica, err := api.New(s.T.Context(), options, home)
	s.Must(err)
	ended := make(chan error, 1)
	go func() { ended <- replica.Serve(s.T.Context(), listener) }()
	s.T.Cleanup(func() {
		if err := <-ended; err != nil {
			s.T.Log("the API has ended:", err)
		}
		_ = audit.Close()
	})

	keys, err := s.API.Kube.CoreV1().Secrets(home).Get(s.T.Context(), api.KeysSecret, metav1.GetOptions{})
	s.Must(err)
	roots := x509.NewCertPool()
	s.ca = string(keys.Data["ca.crt"])
	roots.AppendCertsFromPEM([]byte(s.ca + s.issuer.CA))
	s.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return &s
}

// answer is a response that has been checked against the OpenAPI document.
type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
	// operation is empty for a request that matches none.
	operation string
}

func (s *site) request(token, method, path, body string, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(s.T.Context(), method, s.url+path, strings.NewReader(body))
	s.Must(err)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	if r.Header.Set("Content-Type", "application/yaml"); json.Valid([]byte(body)) {
		r.Header.Set("Content-Type", "application/json")
	}
	for pair := range slices.Chunk(headers, 2) {
		if r.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	return r
}

// call makes a request. Of a stream, it reads what there was at the start.
func (s *site) call(token, method, path, body string, headers ...string) answer {
	s.T.Helper()
	request := s.request(token, method, path, body, headers...)
	response, err := s.http.Do(request)
	s.Must(err)
	defer func() { _ = response.Body.Close() }()
	a := answer{t: s.T, status: response.StatusCode, header: response.Header}
	route, parameters, unrouted := chart.router.FindRoute(request)
	if unrouted == nil {
		a.operation = route.Operation.OperationID
	}
	if response.Header.Get("Content-Type") == "text/event-stream" {
		a.body = s.events(response.Body)(`"synced"`)
		return a
	}
	text, err := io.ReadAll(response.Body)
	s.Must(err)
	if a.body = string(text); unrouted == nil {
		err = openapi3filter.ValidateResponse(s.T.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route},
			Status:                 a.status, Header: a.header, Body: io.NopCloser(bytes.NewReader(text)), Options: &openapi3filter.Options{IncludeResponseStatus: true},
		})
	}
	if err != nil {
		s.T.Errorf("%s %s: the answer is not as the OpenAPI document has it: %.600v", method, path, err)
	}
	return a
}

// events returns what reads a stream up to the event that holds a text.
func (s *site) events(stream io.Reader) func(until string) string {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, 4<<20)
	return func(until string) (all string) {
		s.T.Helper()
		for lines.Scan() {
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
				var event map[string]any
				s.Must(json.Unmarshal([]byte(data), &event))
				s.Must(chart.document.Components.Schemas["Event"].Value.VisitJSON(event))
				if all += data + "\n"; strings.Contains(data, until) {
					return all
				}
			}
		}
		s.T.Fatalf("the stream has ended without %s: %v\n%s", until, lines.Err(), all)
		return all
	}
}

// want checks the status, and that the body holds each text, or lacks it if that starts with "!".
func (a answer) want(status int, texts ...string) answer {
	a.t.Helper()
	for _, text := range append(texts, "") {
		if lacked, negated := strings.CutPrefix(text, "!"); a.status != status || strings.Contains(a.body, lacked) == negated {
			a.t.Fatalf("want %d with %q; got %d: %.2000s", status, text, a.status, a.body)
		}
	}
	return a
}

func parse[T any](a answer) (value T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		a.t.Fatalf("%v: %s", err, a.body)
	}
	return value
}

// blames checks that a refusal names a field.
func (a answer) blames(field string) {
	a.t.Helper()
	if !slices.ContainsFunc(parse[wire.Failure](a).Error.Fields, func(f wire.Field) bool { return f.Field == field && f.Message != "" }) {
		a.t.Errorf("want a fault in %q; got %d: %.2000s", field, a.status, a.body)
	}
}

func resource(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: slipway.dev/v1\nkind: %s\nmetadata: {name: %s}\nspec: %s\n", kind, name, spec)
}

func (s *site) audited() string {
	text, err := os.ReadFile(s.audit)
	s.Must(err)
	return string(text)
}

func (s *site) awaitSnapshot(name string) {
	await.Nil(s.T, func() error {
		found, err := s.API.EtcdSnapshots(s.Namespace).Get(s.T.Context(), name, metav1.GetOptions{})
		if err == nil && found.Status.Phase != v1.OperationSucceeded {
			err = fmt.Errorf("snapshot %s: %+v", name, found.Status)
		}
		return err
	})
}
