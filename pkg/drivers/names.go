package drivers

import (
	"net"
	"slices"
	"strings"
)

// PublicNames returns the DNS names by which clients outside the cluster reach its API server.
// An Authority that may not sign another CA must be able to sign for these.
func (c Configuration) PublicNames(endpointHost string) []string {
	return slices.DeleteFunc(append(slices.Clone(c.ExtraSANs), endpointHost), func(name string) bool {
		return net.ParseIP(name) != nil || !strings.Contains(name, ".") || strings.HasPrefix(name, "kubernetes.default")
	})
}
