package service

import (
	"context"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Gateway is what the server has published about the endpoint at which hosts join. It is empty while there is none.
type Gateway struct{ notice map[string]string }

// Address returns the host and port.
func (g Gateway) Address() string { return g.notice[gateway.NoticeAddress] }

// Problem says why the server cannot listen there, or is empty.
func (g Gateway) Problem() string { return g.notice[gateway.NoticeProblem] }

// Ready reports whether hosts can join.
func (g Gateway) Ready() bool { return g.notice[gateway.NoticePin] != "" }

// ReadGateway reads what the server has published.
func ReadGateway(ctx context.Context, c *client.Client) (Gateway, error) {
	notice, err := c.Kube.CoreV1().ConfigMaps(gateway.NoticeNamespace).Get(ctx, gateway.NoticeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Gateway{}, nil
	}
	if err != nil {
		return Gateway{}, err
	}
	return Gateway{notice.Data}, nil
}

// JoinCommand is a shell command that makes a host a machine of a cluster.
type JoinCommand struct {
	Line string
	// Secret names the Secret of its token. Deleting that revokes the token.
	Secret string
	// Proxy is the proxy that the command uses, or nil.
	Proxy *url.URL
}

// NewJoinCommand creates a join token, and returns the command that uses it.
func (g Gateway) NewJoinCommand(ctx context.Context, c *client.Client, cluster *v1.Cluster, roles []v1.Role, expires time.Time) (JoinCommand, error) {
	proxy, err := gateway.Proxy(ctx, c.Kube, cluster, g.Address())
	if err != nil {
		return JoinCommand{}, err
	}
	token, secret, err := jointoken.Store{Secrets: c.Kube.CoreV1()}.NewToken(ctx, cluster, roles, expires)
	if err != nil {
		return JoinCommand{}, err
	}
	return JoinCommand{Line: gateway.Command(g.notice, token, proxy), Secret: secret, Proxy: proxy}, nil
}
