package egress

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/pkg/drivers"
)

// privateBlocks are the address ranges that are not publicly routed.
var privateBlocks = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("fc00::/7"),
}

// Networks returns the networks of node addresses: the whole private block, or else the /24 or /64.
// They are wide because adding a network to NO_PROXY restarts processes.
func Networks(addresses ...string) (networks []string) {
	for _, text := range addresses {
		address, err := netip.ParseAddr(text)
		if err != nil {
			continue
		}
		address = address.Unmap().WithZone("")
		network := netip.PrefixFrom(address, map[bool]int{true: 24, false: 64}[address.Is4()]).Masked()
		if i := slices.IndexFunc(privateBlocks, func(block netip.Prefix) bool { return block.Contains(address) }); i >= 0 {
			network = privateBlocks[i]
		}
		networks = append(networks, network.String())
	}
	return slices.Compact(slices.Sorted(slices.Values(networks)))
}

// Of returns a cluster's route. The cluster's own networks bypass the proxy, as do the spec's noProxy and direct.
func Of(config drivers.Configuration, direct ...string) Route {
	route := Route{CAs: config.TrustedCAs}
	if config.Proxy == nil {
		return route
	}
	route.Proxy = config.Proxy.URL
	if proxy, err := url.Parse(route.Proxy); err == nil && config.Proxy.Username != "" {
		proxy.User = url.UserPassword(config.Proxy.Username, config.Proxy.Password)
		route.Proxy = proxy.String()
	}
	network := config.Network
	local := []string{"localhost", "127.0.0.0/8", "::1", ".svc", "." + network.Domain}
	all := slices.Concat(local, network.PodCIDRs, network.ServiceCIDRs, direct, config.Proxy.NoProxy)
	all = slices.DeleteFunc(all, func(entry string) bool { return entry == "" || entry == "." })
	route.NoProxy = slices.Compact(slices.Sorted(slices.Values(all)))
	return route
}

// CheckURL validates a proxy URL from a spec. Its errors never repeat the URL, which may hold a password.
func CheckURL(text string) error {
	proxy, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return errors.New("must hold no username or password; put them in the Secret that credentialSecret names")
	case err != nil, proxy.Scheme != "http" && proxy.Scheme != "https", !validHost(proxy.Host),
		strings.Trim(proxy.Path, "/") != "", strings.ContainsAny(text, "?#"):
		return errors.New("must be http:// or https://, a host and perhaps a port, as in http://proxy.example.com:3128")
	}
	return nil
}

// CheckNoProxy validates one entry of noProxy.
func CheckNoProxy(entry string) error {
	_, rangeErr := netip.ParsePrefix(entry)
	_, addressErr := netip.ParseAddr(entry)
	if rangeErr == nil || addressErr == nil || validHost(strings.TrimPrefix(strings.TrimPrefix(entry, "*."), ".")) {
		return nil
	}
	return errors.New("must be one domain, address or range, as in .example.com or 192.0.2.0/24")
}

var hostName = regexp.MustCompile(`^[a-zA-Z0-9_]([a-zA-Z0-9_.-]*[a-zA-Z0-9_])?$`)

func validHost(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), "80"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && (hostName.MatchString(host) || net.ParseIP(host) != nil)
}
