package api

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/server/api"
	statedir "slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestBothServersServeTheAPIAndFindTheLeaderByItsLease(t *testing.T) {
	t.Parallel()
	e, ctx := testenv.Namespace(t), t.Context()
	install(e)
	editor, port := member(e, e.Namespace, "editor"), "0"
	start := func(address string) *site {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, port))
		if err != nil && port != "0" {
			t.Skipf("this machine has no second loopback address with that port: %v", err)
		}
		probes, probesErr := loopback.Listen(0)
		cache, cacheErr := release.NewCache(t.TempDir())
		e.Must(errors.Join(err, probesErr, cacheErr))
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		ended, options := make(chan error), server.Options{
			Client: e.API, Namespace: e.Namespace, Home: statedir.Dir(t.TempDir()), Cache: cache, Agent: "test", Clock: clock.RealClock{},
			Installed: true, Advertise: address, API: &server.API{Listener: listener},
		}
		go func() { ended <- server.Serve(ctx, options, e.Namespace, probes) }()
		t.Cleanup(func() { t.Log("the server has ended:", <-ended) })
		roots := x509.NewCertPool()
		await.Nil(t, func() error {
			keys, err := e.API.Kube.CoreV1().Secrets(e.Namespace).Get(ctx, api.KeysSecret, metav1.GetOptions{})
			if err == nil {
				roots.AppendCertsFromPEM(keys.Data["ca.crt"])
			}
			return err
		})
		return &site{
			Env:  e,
			url:  "https://" + listener.Addr().String(),
			http: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "localhost"}}},
		}
	}
	in := "/v1/namespaces/" + e.Namespace
	start("127.0.0.1").call(editor, "POST", in+"/clusters", resource("Cluster", "a", small)).want(http.StatusCreated)
	e.Await("a", v1.ClusterReady, "")
	start("127.0.0.2").call(editor, "GET", fmt.Sprintf("%s/clusters/a/machines/%s/logs", in, e.Names("a-w")[0]), "").want(http.StatusOK, `"kubelet"`)
}
