package workload

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/security/reply"
)

// Proxier is a Client that can lend its access to a process that has no credential.
type Proxier interface {
	// Proxy forwards a request to the cluster's API server, with the client's own credential and route.
	Proxy(w http.ResponseWriter, request *http.Request)
	// SecretLabels returns the labels of the Secrets that a selector matches, without reading their data.
	SecretLabels(ctx context.Context, namespace string, selector labels.Set) ([]map[string]string, error)
}

func (c *remote) Proxy(w http.ResponseWriter, request *http.Request) {
	// The client was created from the same URL, so that is valid.
	server, _, _ := rest.DefaultServerUrlFor(c.config)
	proxy := httputil.ReverseProxy{
		Transport: c.http.Transport,
		// Watches are streams.
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(server)
			for name := range request.Out.Header {
				if name == "Authorization" || strings.HasPrefix(name, "Impersonate-") {
					request.Out.Header.Del(name)
				}
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, ErrUnreachable.Error()+": "+reply.Hide(err).Error(), http.StatusBadGateway)
		},
	}
	proxy.ServeHTTP(w, request)
}

func (c *remote) SecretLabels(ctx context.Context, namespace string, selector labels.Set) (all []map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client, err := metadata.NewForConfigAndClient(c.config, c.http)
	if err != nil {
		return nil, err
	}
	secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	for _, secret := range list.Items {
		all = append(all, secret.Labels)
	}
	return all, nil
}
