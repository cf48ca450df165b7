package egress_test

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/company"
)

func TestWhatIsInTheClusterIsReachedDirectly(t *testing.T) {
	networks := egress.Networks("10.1.2.3", "10.200.0.1", "203.0.113.9", "2001:db8:0:1::5", "")
	if want := []string{"10.0.0.0/8", "2001:db8:0:1::/64", "203.0.113.0/24"}; !slices.Equal(networks, want) {
		t.Errorf("got %v, want %v", networks, want)
	}
	route := egress.Of(drivers.Configuration{
		Network: v1.Network{PodCIDRs: []string{"172.20.0.0/16"}, ServiceCIDRs: []string{"172.21.0.0/16"}, Domain: "cluster.test"},
		Proxy:   &drivers.HTTPProxy{Proxy: v1.Proxy{URL: "http://proxy.test:3128", NoProxy: []string{".inside.test"}}},
	}, append(networks, "api.test")...)
	for host, direct := range map[string]bool{
		"10.9.9.9:10250": true, "203.0.113.200": true, "[2001:db8:0:1::9]:10250": true, "172.20.1.1": true, "172.21.0.1:443": true, "hook.ns.svc:443": true,
		"hook.ns.svc.cluster.test": true, "127.0.0.1:6444": true, "api.test:6443": true, "git.inside.test": true,
		"registry.test": false, "172.22.0.1": false, "192.0.2.1": false, "notinside.test": false,
	} {
		if proxy, err := route.ProxyFor(&url.URL{Scheme: "https", Host: host}); err != nil || (proxy == nil) != direct {
			t.Errorf("%s goes through %v (%v)", host, proxy, err)
		}
	}
}

func TestAProxyIsPassedWithAnyPasswordAndUnderAPrivateAuthority(t *testing.T) {
	const username, password = `CORP\ann`, `p@ss:/ wörd%41#`
	root := company.Root(t)
	origin := company.Serve(t, company.Secure(t, company.Listen(t), root, "origin.test"),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	handler := company.Proxy(username, password, origin)
	for _, proxy := range []string{
		"http://" + company.Serve(t, company.Listen(t), handler), "https://" + company.Serve(t, company.Secure(t, company.Listen(t), root, "127.0.0.1"), handler),
	} {
		for _, c := range []struct{ password, cas, want string }{
			{password, root.Cert, "hello"}, {"wrong-one", root.Cert, "wants a username and password"}, {password, company.Root(t).Cert, "unknown authority"},
		} {
			route := egress.Of(drivers.Configuration{TrustedCAs: c.cas,
				Proxy: &drivers.HTTPProxy{Proxy: v1.Proxy{URL: proxy}, Username: username, Password: c.password}})
			configured, dialled := &http.Transport{}, &http.Transport{DialContext: route.Dial}
			route.Configure(configured)
			egress.Route{CAs: c.cas}.Configure(dialled)
			for _, transport := range []*http.Transport{configured, dialled} {
				if got := get(transport); !strings.Contains(got, c.want) || strings.Contains(got, c.password) {
					t.Errorf("through %s: want %q and no password: %s", proxy, c.want, got)
				}
			}
		}
	}
}

func get(transport *http.Transport) string {
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get("https://origin.test/")
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func TestOnlyPlainURLsAndEntriesAreTaken(t *testing.T) {
	for text, good := range map[string]bool{
		"http://proxy.test:3128": true, "https://proxy.test/": true, "http://[2001:db8::1]:80": true,
		"proxy.test:3128": false, "http://a:b@proxy.test": false, "socks5://proxy.test": false, "http://proxy.test/a.pac": false,
		"http://proxy.test:99999": false, "http://": false, "http://a\nb": false,
	} {
		if err := egress.CheckURL(text); (err == nil) != good {
			t.Errorf("URL %q: %v", text, err)
		}
	}
	for text, good := range map[string]bool{
		".a.test": true, "*.a.test": true, "a.test:8443": true, "192.0.2.0/24": true, "::1": true,
		"a,b": false, "": false, "*": false, "a b": false, "192.0.2.0/33": false, "http://a": false,
	} {
		if err := egress.CheckNoProxy(text); (err == nil) != good {
			t.Errorf("entry %q: %v", text, err)
		}
	}
}
