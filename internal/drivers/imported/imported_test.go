package imported_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"slipway.dev/slipway/internal/drivers/imported"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/talkative"
)

func kubeconfig(server, caCert string) []byte {
	return fmt.Appendf(nil, "{clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}], contexts: [{name: c, context: {cluster: c}}]}",
		server, base64.StdEncoding.EncodeToString([]byte(caCert)))
}

func TestAnObservationQuotesNoReplyOfTheServer(t *testing.T) {
	talkative.Each(t, func(t *testing.T, server talkative.Server) string {
		pool := workload.NewPool()
		defer pool.Close()
		request := drivers.Request{Credential: drivers.Credential{v1.KubeconfigKey: kubeconfig(server.URL, server.CACert)}}
		seen, err := imported.New(pool).Observe(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		return seen.Version + seen.Problem
	})
}
