package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Command returns the shell command that joins a host. notice is the ConfigMap data that the gateway publishes. proxy may be nil.
func Command(notice map[string]string, token string, proxy *url.URL) string {
	download := shellquote.Join("curl", "-fsSk", "--pinnedpubkey", notice[NoticePin], "https://"+notice[NoticeAddress]+tunnel.PathScript)
	line := download + " | SLIPWAY_TOKEN=" + shellquote.Join(token) + " sh"
	if proxy != nil {
		// export is a shell builtin, so the password does not appear in the arguments of any process.
		line = fmt.Sprintf("(export https_proxy=%s; %s)", shellquote.Join(proxy.String()), line)
	}
	return line
}

// MachineCommand returns the join command for an instance that a plugin creates for an existing Machine.
func MachineCommand(ctx context.Context, api *client.Client, m drivers.Machine) (string, error) {
	return jointoken.Store{Secrets: api.Kube.CoreV1()}.MachineCommand(ctx, m, func(token string) (string, error) {
		notice, err := api.Kube.CoreV1().ConfigMaps(NoticeNamespace).Get(ctx, NoticeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && notice.Data[NoticePin] == "" {
			err = drivers.RetryAfter(2*time.Second, errors.New("its host must connect to the server, which accepts no hosts yet; give the setting join-address a value"))
		}
		if err != nil {
			return "", err
		}
		cluster, err := api.Clusters(m.Namespace).Get(ctx, m.Cluster.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		proxy, err := Proxy(ctx, api.Kube, cluster, notice.Data[NoticeAddress])
		return Command(notice.Data, token, proxy), err
	})
}

// Proxy returns the proxy through which a cluster's hosts reach the gateway, or nil.
func Proxy(ctx context.Context, kube kubernetes.Interface, cluster *v1.Cluster, address string) (*url.URL, error) {
	if cluster.Spec.Proxy == nil {
		return nil, nil
	}
	proxy := &drivers.HTTPProxy{Proxy: *cluster.Spec.Proxy}
	if name := proxy.CredentialSecret; name != "" {
		secret, err := kube.CoreV1().Secrets(cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && secret.Type != v1.SecretTypeProxy {
			err = fmt.Errorf("the Secret %q is not of the type %s", name, v1.SecretTypeProxy)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.proxy.credentialSecret: %w", err)
		}
		proxy.Username = strings.TrimRight(string(secret.Data["username"]), "\r\n")
		proxy.Password = strings.TrimRight(string(secret.Data["password"]), "\r\n")
	}
	// Do not bypass the proxy for the cluster's pod and Service CIDRs, because the gateway's address may fall inside them.
	return egress.Of(drivers.Configuration{Proxy: proxy}).ProxyFor(&url.URL{Scheme: "https", Host: address})
}
