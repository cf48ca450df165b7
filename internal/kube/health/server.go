package health

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// tokenLifetime outlasts a long change. An API server may shorten it.
const tokenLifetime = 24 * time.Hour

// connect returns a client for one API server, and a function that closes its connections.
func (p Prober) connect(server Server) (kubernetes.Interface, func(), error) {
	config := rest.CopyConfig(p.Config)
	config.ServerName = server.Name
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return server.Dial(ctx) }
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	kube, err := kubernetes.NewForConfigAndClient(config, client)
	return kube, func() { utilnet.CloseIdleConnectionsFor(client.Transport) }, err
}

// IssueToken implements Cluster.
func (p Prober) IssueToken(ctx context.Context) (Token, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := p.ensureAccount(ctx); err != nil {
		return Token{}, fmt.Errorf("create the probe's ServiceAccount: %w", err)
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))}}
	issued, err := p.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, objectName, request, metav1.CreateOptions{})
	if err != nil {
		return Token{}, fmt.Errorf("request a token: %w", err)
	}
	return Token{Value: issued.Status.Token, Expires: issued.Status.ExpirationTimestamp.UTC()}, nil
}

func (r *run) tokens(ctx context.Context) Finding {
	token, which := r.Token, "a service account token that was issued before the change"
	if token.Value == "" {
		var err error
		if token, err = r.IssueToken(ctx); err != nil {
			return unknown(err.Error())
		}
		which = "a service account token that it has just issued"
	}
	if time.Until(token.Expires) < time.Minute {
		return unknown("the probe's token has expired")
	}
	kube := r.Kube
	if r.Server != nil && r.Server.Dial != nil {
		own, disconnect, err := r.connect(*r.Server)
		if err != nil {
			return unknown(err.Error())
		}
		defer disconnect()
		// If Slipway has no route to individual machines, fall back to any API server.
		if _, err := review(ctx, own, token); err == nil {
			kube = own
		}
	}
	// An API server's cache may not have a newly created account yet.
	const grace = 3 * time.Second
	began := time.Now()
	return await(ctx, func() (Finding, error) {
		accepted, err := review(ctx, kube, token)
		if accepted || err != nil {
			return passed(), err
		}
		if _, err := kube.CoreV1().ServiceAccounts(namespace).Get(ctx, objectName, metav1.GetOptions{}); err != nil {
			return Finding{}, err
		}
		rejected := failed("the API server rejects " + which)
		rejected.Final = time.Since(began) > grace
		return rejected, nil
	})
}

func review(ctx context.Context, kube kubernetes.Interface, token Token) (accepted bool, err error) {
	const timeout = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	question := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Value}}
	answer, err := kube.AuthenticationV1().TokenReviews().Create(ctx, question, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	return answer.Status.Authenticated, nil
}

// DeprecatedAPIs implements Cluster. Each API server counts only the requests that it has served itself.
func (p Prober) DeprecatedAPIs(ctx context.Context, server Server) (map[string]string, error) {
	const metric = "apiserver_requested_deprecated_apis"
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	kube := p.Kube
	if server.Dial != nil {
		own, disconnect, err := p.connect(server)
		if err != nil {
			return nil, err
		}
		defer disconnect()
		kube = own
	}
	text, err := kube.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	used := map[string]string{}
	for _, sample := range families[metric].GetMetric() {
		labels := map[string]string{}
		for _, label := range sample.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		used[path.Join(labels["group"], labels["version"], labels["resource"])] = labels["removed_release"]
	}
	return used, err
}
