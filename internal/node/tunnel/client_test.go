package tunnel

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/test/support/company"
)

func TestAHostReachesTheGatewayByItsClustersProxyOrTheOneItJoinedBy(t *testing.T) {
	authority := company.Root(t)
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `"here"`) })
	proxyTo := func(signer pki.Pair) string {
		return company.Serve(t, company.Listen(t), company.Proxy("host", "right", company.Serve(t, company.Secure(t, company.Listen(t), signer, ServerName), answer)))
	}
	inspector := company.Root(t)
	plain, inspecting := proxyTo(authority), proxyTo(inspector)
	pinned, _ := pki.Parse([]byte(authority.Cert))
	for name, c := range map[string]struct{ joined, configured, want string }{
		"a new password":        {"old@" + plain, "right@" + plain, "here"},
		"a wrong password":      {"right@" + plain, "typo@" + plain, "here"},
		"a proxy that inspects": {"right@" + plain, "right@" + inspecting, "here"},
		"no way that keeps TLS": {"old@" + plain, "right@" + inspecting, "is not the server that the join command was made for"},
	} {
		client := Client{
			Address: "gateway.test:9443", Authority: Fingerprint(pinned), Identity: company.Root(t), Proxy: "http://host:" + c.joined,
			Configured: func() egress.Route { return egress.Route{Proxy: "http://host:" + c.configured, CAs: inspector.Cert} },
		}
		got, _, err := Call[string](t.Context(), client, PathOffer, "", "")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: want %q: %s", name, c.want, got)
		}
	}
}
