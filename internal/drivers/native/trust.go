package native

import (
	"cmp"
	"fmt"
	"net"
	"time"

	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// issuerNotice is how long before the company's authority ends a cluster warns.
const issuerNotice = 60 * 24 * time.Hour

// nodeNetworks is empty without a proxy, which is all that they matter to.
func (c *cluster) nodeNetworks() []string {
	if c.request.Config.Proxy == nil {
		return nil
	}
	var addresses []string
	for _, n := range c.nodes {
		addresses = append(addresses, n.Address)
	}
	return egress.Networks(addresses...)
}

// route is the way out that the server takes for this cluster.
func (c *cluster) route() egress.Route {
	host, _, _ := net.SplitHostPort(c.request.Endpoint)
	return egress.Of(c.request.Config, append(c.nodeNetworks(), host)...)
}

// decideServerName has kubeconfigs ask for the cluster's own certificate once the public names may have the company's.
// It is never taken back, so that they work at every step of a change.
func (c *cluster) decideServerName() {
	if issuer := c.request.Config.Authority; issuer != nil && !pki.Pair(*issuer).Endorses() {
		c.state.ServerName = "kubernetes"
	}
}

func (c *cluster) observeIssuer(seen *drivers.Observation) {
	if c.request.Config.Authority == nil {
		return
	}
	end := pki.Pair(*c.request.Config.Authority).Ends()
	if end.Before(seen.AuthoritiesExpire) {
		seen.AuthoritiesExpire = end
	}
	if end.Sub(c.now) < issuerNotice {
		wait := v1.Wait{
			Reason:         reasonIssuerExpiring,
			Message:        fmt.Sprintf("the authority in the Secret %s is valid only until %s; put its successor there", c.request.Config.PKI.CASecret, end.Format(time.DateOnly)),
			NeedsAttention: true,
			Remedy:         "Put its successor into that Secret.",
		}
		seen.Waits = append(seen.Waits, wait)
		seen.Warning = cmp.Or(seen.Warning, wait.Message)
	}
}
