package dialpolicy

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// None of these addresses is dialled.
func TestAnAddressIsDeniedInEveryFormUnlessItIsAllowed(t *testing.T) {
	policy, err := Parse("loopback, link-local,management-pods management-services,management-nodes,198.51.100.0/24,::ffff:203.0.113.0/120",
		"198.51.100.7, 10.42.0.128/25")
	if err != nil {
		t.Fatal(err)
	}
	management := Management{Pods: prefixes("10.42.0.0/24"), Services: prefixes("10.43.0.0/16", "fd43::/108"), Nodes: prefixes("192.0.2.1/32")}
	for address, want := range map[string]string{
		"127.0.0.1": "loopback", "127.200.0.1": "loopback", "0.0.0.0": "loopback", "::1": "loopback", "::": "loopback", "::ffff:127.0.0.1": "loopback",
		"169.254.1.1": "link-local", "fe80::1%eth0": "link-local", "64:ff9b::a9fe:101": "link-local",
		"10.42.0.9": "management-pods", "10.43.9.9": "management-services", "fd43::1": "management-services", "192.0.2.1": "management-nodes",
		"198.51.100.8": "198.51.100.0/24", "203.0.113.5": "::ffff:203.0.113.0/120",
		"198.51.100.7": "", "::ffff:198.51.100.7": "", "10.42.0.200": "", "10.42.1.1": "", "192.0.2.2": "", "2001:db8::1": "",
	} {
		err := policy.Check(netip.MustParseAddr(address), management)
		if want == "" && err != nil || want != "" && (!errors.Is(err, ErrDenied) || !strings.Contains(err.Error(), " in "+want+":")) {
			t.Errorf("%s: want %q, got %v", address, want, err)
		}
	}
	if err := (Policy{}).Check(netip.MustParseAddr("127.0.0.1"), management); err != nil {
		t.Error(err)
	}
}

func TestAMistypedEntryIsNamed(t *testing.T) {
	for _, entry := range []string{"lopback", "10.0.0.0/33", "example.com", "::ffff:10.0.0.0/8"} {
		if _, err := Parse("loopback", entry); err == nil || !strings.Contains(err.Error(), AllowVariable+`: "`+entry) {
			t.Errorf("%s: %v", entry, err)
		}
	}
}

func TestAProxyIsNoWayAround(t *testing.T) {
	t.Setenv(DenyVariable, "192.0.2.0/24")
	lift, err := Enforce(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer lift()
	for target, denied := range map[string]bool{"https://192.0.2.1:6443": true, "https://198.51.100.1": false} {
		proxy, err := Through(http.ProxyURL(&url.URL{Host: "proxy.example"}))(httptest.NewRequest(http.MethodGet, target, nil))
		if errors.Is(err, ErrDenied) != denied || (proxy == nil) != denied {
			t.Errorf("%s: %v, %v", target, proxy, err)
		}
	}
}
