// Package dialpolicy prevents server-side request forgery: a tenant must not make the server connect to what only the server
// can reach. Each address is checked after DNS resolution, at the moment of connecting.
package dialpolicy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/security/reply"
)

// ErrDenied is in the error of every refused dial.
var ErrDenied = errors.New("the server's dial policy denies it")

// The names of the ranges that depend on the management cluster.
const (
	managementPods     = "management-pods"
	managementServices = "management-services"
	managementNodes    = "management-nodes"
)

// DefaultDeny is the default deny list of the server and of the chart.
const DefaultDeny = "loopback,link-local," + managementPods + "," + managementServices + "," + managementNodes

// fixed are the named ranges that do not depend on the management cluster. A connection to an unspecified address arrives
// on loopback, and two clouds have their metadata service outside the link-local ranges.
var fixed = map[string][]netip.Prefix{
	"loopback":   prefixes("127.0.0.0/8", "0.0.0.0/8", "::1/128", "::/128"),
	"link-local": prefixes("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32"),
	"private":    prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
}

// nat64 addresses lead to the IPv4 address in their last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// Management holds the management cluster's ranges.
type Management struct{ Pods, Services, Nodes []netip.Prefix }

// Policy denies what its deny list covers, unless its allow list does too. The zero value denies nothing.
type Policy struct{ deny, allow []rule }

// rule is one entry of a list. ranges is nil if the entry names ranges of the management cluster.
type rule struct {
	text   string
	ranges []netip.Prefix
}

// Parse reads two lists of names, CIDRs and addresses, each separated by commas or spaces.
func Parse(deny, allow string) (p Policy, err error) {
	if p.deny, err = parseRules(deny); err != nil {
		return p, fmt.Errorf("%s: %w", DenyVariable, err)
	}
	if p.allow, err = parseRules(allow); err != nil {
		return p, fmt.Errorf("%s: %w", AllowVariable, err)
	}
	return p, nil
}

func parseRules(list string) (rules []rule, err error) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		r := rule{text: text, ranges: fixed[text]}
		if r.ranges == nil && text != managementPods && text != managementServices && text != managementNodes {
			prefix, ok := parseRange(text)
			if !ok {
				return nil, fmt.Errorf("%q is not a CIDR, an address, loopback, link-local, private, %s, %s or %s",
					text, managementPods, managementServices, managementNodes)
			}
			r.ranges = []netip.Prefix{prefix}
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func parseRange(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if address, addressErr := netip.ParseAddr(text); addressErr == nil {
		prefix, err = address.Prefix(address.BitLen())
	}
	if err == nil && prefix.Addr().Is4In6() {
		prefix, err = prefix.Addr().Unmap().Prefix(prefix.Bits() - 96)
	}
	return prefix, err == nil
}

func (r rule) covers(address netip.Addr, m Management) bool {
	ranges := r.ranges
	switch r.text {
	case managementPods:
		ranges = m.Pods
	case managementServices:
		ranges = m.Services
	case managementNodes:
		ranges = m.Nodes
	}
	forms := []netip.Addr{address}
	if nat64.Contains(address) {
		forms = append(forms, netip.AddrFrom4([4]byte(address.AsSlice()[12:])))
	}
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return slices.ContainsFunc(forms, p.Contains) })
}

// Check returns nil if an address may be dialed, or else an error that names the entry that denies it.
func (p Policy) Check(address netip.Addr, m Management) error {
	address = address.Unmap().WithZone("")
	covers := func(r rule) bool { return r.covers(address, m) }
	if i := slices.IndexFunc(p.deny, covers); i >= 0 && !slices.ContainsFunc(p.allow, covers) {
		return reply.Errorf("%s is in %s: %w; an administrator can allow it in %s, or in the chart's dialPolicy.allow",
			address, p.deny[i].text, ErrDenied, AllowVariable)
	}
	return nil
}

func (p Policy) needsManagement() bool {
	return slices.ContainsFunc(slices.Concat(p.deny, p.allow), func(r rule) bool { return r.ranges == nil })
}
