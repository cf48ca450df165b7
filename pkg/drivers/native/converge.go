package native

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// converge is the whole of one step. With maintain, it doubts what it remembers and asks every node.
func (c *cluster) converge(ctx context.Context, maintain bool) error {
	if err := c.admit(); err != nil {
		return drivers.InvalidConfig(err)
	}
	objects, err := c.wantedObjects()
	if err != nil {
		return drivers.InvalidConfig(err)
	}
	if stop, err := c.decide(objects); stop || err != nil {
		return err
	}
	if maintain {
		c.doubt()
	}
	c.survey(ctx)
	c.changeEtcd(ctx)
	if err := c.makePlans(); err != nil {
		return err
	}
	if err := c.sendPlans(ctx); err != nil {
		return err
	}
	c.dismiss()
	if err := c.applyObjects(ctx); err != nil {
		return err
	}
	if maintain {
		return c.maintenanceOutcome()
	}
	if c.progress.Done() && !c.request.Fallback {
		c.state.Version = c.request.Config.Version
	}
	return nil
}

// admit refuses what cannot be done to a cluster that exists.
func (c *cluster) admit() error {
	if c.state.EtcdID == 0 {
		return nil
	}
	if !equality.Semantic.DeepEqual(c.state.Network, c.request.Config.Network) {
		was := c.state.Network
		return fmt.Errorf("spec.network cannot change once the cluster exists; it has plugin %s, podCIDRs %v, serviceCIDRs %v and domain %s", was.Plugin, was.PodCIDRs, was.ServiceCIDRs, was.Domain)
	}
	var running []string
	for _, n := range c.nodes {
		if n.has(v1.RoleControlPlane) && n.Version != "" && !n.lost() {
			running = append(running, n.Version)
		}
	}
	return checkVersion(c.request.Config.Version, c.state.Version, running)
}

// decide makes the choices that must be stored before any node learns of them.
// If it makes one, the step ends there.
func (c *cluster) decide(objects []object) (stop bool, err error) {
	s := c.state
	before := digest(s)
	if s.PKI == nil {
		if c.request.Initialized {
			return true, errors.New("the cluster has held data and its keys are missing; restore its state Secret from a backup")
		}
		if s.PKI, err = nodeplan.NewPKI(c.request.Cluster.Name, c.now); err != nil {
			s.PKI = nil
			return true, err
		}
	}
	if pki.Due([]byte(s.Admin.Cert), c.now) {
		if s.Admin, err = s.PKI.Cluster.Issue(pki.Subject{CommonName: "slipway-admin", Groups: []string{"system:masters"}, Client: true}, c.now); err != nil {
			return true, err
		}
	}
	if s.EtcdID == 0 && !c.request.Initialized {
		s.Network = c.request.Config.Network
		c.chooseFounder()
	}
	if target := digest(c.planInput()); target != s.Target {
		s.Target = target
		for _, n := range c.nodes {
			n.Synced = false
		}
	}
	for _, n := range c.nodes {
		// Certificates are renewed in the last third of their life.
		if n.joined() && c.now.Sub(n.IssuedAt) > pki.Lifetime*2/3 {
			n.IssuedAt, n.Synced = c.now, false
		}
	}
	if !c.request.Fallback {
		c.recordObjects(objects)
	}
	if digest(s) == before {
		return false, nil
	}
	c.progress = drivers.Wait(atOnce, "its plan to be stored")
	return true, nil
}

// chooseFounder keeps its choice unless that machine leaves. Nobody has had the cluster's kubeconfig yet.
func (c *cluster) chooseFounder() {
	candidates := c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && !n.lost() && !n.member.Leaving })
	if len(candidates) == 0 || slices.ContainsFunc(candidates, func(n *node) bool { return n.member.ID == c.state.Founder }) {
		return
	}
	founder := candidates[0]
	c.state.Founder, founder.EtcdPeers = founder.member.ID, founder.Name+"="+nodeplan.PeerURL(founder.Address)
}

// doubt has every node and object checked again.
func (c *cluster) doubt() {
	c.state.ObjectsApplied = ""
	for _, n := range c.nodes {
		n.Synced = false
	}
}

// maintenanceOutcome waits only for nodes that are being changed. One that is merely down is Observe's to report.
func (c *cluster) maintenanceOutcome() error {
	for _, n := range c.nodes {
		switch {
		case n.SentAt.IsZero():
		case n.outcome.Err != nil:
			return fmt.Errorf("machine %s: %w", n.Name, n.outcome.Err)
		case n.outcome.WaitingFor != "":
			c.wait(n.Name + ": " + n.outcome.WaitingFor)
		}
	}
	return nil
}
