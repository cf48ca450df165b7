package controlplane

import (
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/security/pki"
)

// RenewDue renews the certificates that are in the last third of their lifetime, or whose lifetime the spec has changed.
func RenewDue(c *model.Cluster) error {
	lifetimeChanged := false
	for _, n := range c.Nodes.Where(func(n *model.Node) bool { return n.Facts != nil }) {
		changed := n.Lifetime != c.CertificateLifetime()
		lifetimeChanged = lifetimeChanged || changed
		if changed || c.Now.Sub(n.IssuedAt) > n.Lifetime*2/3 {
			renew(c, n)
		}
		// Nodes whose certificates have expired cannot become healthy one at a time, and have nothing to lose.
		if n.Joined() && c.Now.After(n.Expires) {
			n.Shape = ""
			n.Synced = false
		}
	}
	if lifetimeChanged || pki.Due([]byte(c.State.Admin.Cert), c.Now) {
		return issueAdmin(c)
	}
	return nil
}

// RenewAll renews the certificates of every node and of the administrator.
func RenewAll(c *model.Cluster) error {
	for _, n := range c.Nodes {
		renew(c, n)
	}
	return issueAdmin(c)
}

// renew moves a node's IssuedAt forward, whatever the clock says, which gives its next node config new certificates.
func renew(c *model.Cluster, n *model.Node) {
	n.IssuedAt = n.IssuedAt.Add(time.Second)
	if c.Now.After(n.IssuedAt) {
		n.IssuedAt = c.Now
	}
	n.Lifetime = c.CertificateLifetime()
	n.Synced = false
}

func issueAdmin(c *model.Cluster) (err error) {
	subject := pki.Subject{CommonName: "slipway-admin", Groups: []string{"system:masters"}, Client: true, Lifetime: c.CertificateLifetime()}
	c.State.Admin, err = c.State.PKI.Cluster.Issue(subject, c.Now)
	return err
}

// ChooseServerName has kubeconfigs ask for the cluster's own certificate once the public names may have one from the company's CA.
// It is never unset, so that kubeconfigs work at every step of a change.
func ChooseServerName(c *model.Cluster) {
	if issuer := c.Request.Config.Authority; issuer != nil && !pki.Pair(*issuer).CanSignCAs() {
		c.State.ServerName = "kubernetes"
	}
}
