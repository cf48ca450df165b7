package helmchart

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/talkative"
)

func TestAFailedFetchQuotesNoReplyOfTheServer(t *testing.T) {
	for _, scheme := range []string{"https://", "oci://"} {
		talkative.Each(t, func(t *testing.T, server talkative.Server) string {
			chart := v1.Chart{Repository: scheme + server.Listener.Addr().String() + "/charts", Name: "app", Version: "1.0.0"}
			_, err := Source{Chart: chart, Transport: server.Client().Transport}.Fetch(t.Context())
			return talkative.Text(err)
		})
	}
}
