package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// converge is the whole of one step. With maintain, it doubts what it remembers and asks every node.
func (c *cluster) converge(ctx context.Context, maintain bool) error {
	// A restore that has stopped nothing ends with its Operation.
	if r := c.state.Restore; r != nil && r.Stage == gathering && (c.operation == nil || c.operation.ID != r.ID) {
		c.state.Restore = nil
	}
	if c.state.Restore != nil && c.state.Restore.Stage != starting {
		return c.restore(ctx)
	}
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
	c.state.Failing = c.runner().Failing(routineChecks...)
	if maintain && !c.request.Fallback {
		c.state.AppliedConfig = digest(c.request.Config)
	}
	if maintain {
		c.doubt()
	}
	c.survey(ctx)
	c.reportDrift()
	if c.adoptLocalRestore() {
		return nil
	}
	if c.sideline() {
		return nil
	}
	c.handOverSnapshots(ctx)
	c.changeEtcd(ctx)
	if err := c.makePlans(); err != nil {
		return err
	}
	c.noteEtcdAlarm()
	c.resupply(ctx)
	if proceed, err := c.takeSafeguard(ctx); !proceed {
		return err
	}
	if err := c.sendPlans(ctx); err != nil {
		return c.explainFailure(err)
	}
	c.dismiss()
	if c.tendEtcdSpace(ctx) {
		return nil
	}
	if maintain && c.state.Restore == nil {
		c.catchUpSchedule(ctx)
	}
	if c.state.Restore == nil && (c.state.Upgrade != nil || !c.progress.Done()) {
		c.supplyLacks(ctx, objects)
	}
	switch {
	case c.state.Restore != nil:
		return c.finishRestore(ctx)
	case c.state.Rotation != nil:
		return c.rotate(ctx)
	case c.state.Upgrade != nil && !c.request.Fallback:
		return c.upgrade(ctx)
	}
	if c.request.Fallback {
		c.keepSystemObjects(ctx, objects, maintain)
	}
	if err := c.applyObjects(ctx); err != nil && c.state.Rolled && !maintain {
		// Each further try would restart the nodes twice more.
		return drivers.InvalidConfig(err)
	} else if err != nil {
		return err
	}
	if v, changing := c.verifier(); changing && c.progress.Done() && c.settled((*node).unproven) {
		if err := v.verifyChange(ctx); err != nil {
			return err
		}
	}
	if c.progress.Done() || c.held {
		c.endVerification()
	}
	c.state.Rolled = c.state.Rolled && !c.progress.Done()
	if maintain {
		return c.maintenanceOutcome()
	}
	if c.progress.Done() && !c.request.Fallback {
		c.state.Version, c.state.AppliedConfig = c.request.Config.Version, digest(c.request.Config)
	}
	return nil
}

// admit refuses what cannot be done to a cluster that exists.
func (c *cluster) admit() error {
	if c.state.EtcdID == 0 {
		return nil
	}
	if err := c.admitFoundation(); err != nil {
		return err
	}
	return c.admitVersion()
}

func (c *cluster) lifetime() time.Duration {
	if given := c.request.Config.PKI.CertificateLifetime; given != nil {
		return given.Duration
	}
	return pki.Lifetime
}

func (c *cluster) issueAdmin() (err error) {
	c.state.Admin, err = c.state.PKI.Cluster.Issue(pki.Subject{CommonName: "slipway-admin", Groups: []string{"system:masters"}, Client: true, Lifetime: c.lifetime()}, c.now)
	return err
}

// renew has a node get new certificates.
func (c *cluster) renew(n *node) {
	if n.IssuedAt = n.IssuedAt.Add(time.Second); c.now.After(n.IssuedAt) {
		n.IssuedAt = c.now
	}
	n.Lifetime, n.Synced = c.lifetime(), false
}

// decideCertificates renews in the last third of a lifetime.
func (c *cluster) decideCertificates() error {
	changed := false
	for _, n := range c.where(func(n *node) bool { return n.Facts != nil }) {
		if changed = changed || n.Lifetime != c.lifetime(); n.Lifetime != c.lifetime() || c.now.Sub(n.IssuedAt) > n.Lifetime*2/3 {
			c.renew(n)
		}
		// Nodes whose certificates have ended cannot become healthy one at a time, and have nothing to lose.
		if n.joined() && c.now.After(n.Expires) {
			n.Shape, n.Synced = "", false
		}
	}
	if changed || pki.Due([]byte(c.state.Admin.Cert), c.now) {
		return c.issueAdmin()
	}
	return nil
}

// decide makes the choices that must be stored before any node learns of them.
// If it makes one, the step ends there.
func (c *cluster) decide(objects []object) (stop bool, err error) {
	s := c.state
	before := digest(s)
	if s.PKI == nil {
		if c.request.Initialized {
			return true, errors.New("the cluster has held data and its keys are missing; restore a snapshot, or its state Secret from a backup")
		}
		if s.PKI, err = nodeconfig.NewPKI(c.request.Cluster.Name, c.now); err != nil {
			s.PKI = nil
			return true, err
		}
		s.ScheduleFrom = c.now
	}
	if err := c.decideCertificates(); err != nil {
		return true, err
	}
	c.decideServerName()
	if s.EtcdID == 0 && !c.request.Initialized {
		s.Network, s.CloudProvider = c.request.Config.Network, c.request.Config.CloudProvider
		c.chooseFounder()
	}
	c.decideUpgrade()
	c.decideSafeguard()
	if target := digest([]string{digest(c.planInput()), s.Upgrade.goal(), fmt.Sprint(s.Upgrade != nil && c.request.Fallback)}); target != s.Target {
		s.Target = target
		for _, n := range c.nodes {
			n.Synced = false
		}
	}
	if err := c.seal(); err != nil {
		return true, err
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
	c.found(candidates[0])
}

func (c *cluster) found(founder *node) {
	c.state.Founder, founder.EtcdPeers = founder.member.ID, founder.Name+"="+nodeconfig.PeerURL(founder.Address)
}

// doubt has every node and object checked again.
func (c *cluster) doubt() {
	c.state.ObjectsApplied = ""
	for _, n := range c.nodes {
		n.Synced = false
	}
}

func (c *cluster) reportDrift() {
	for _, n := range c.where(func(n *node) bool { return n.status != nil }) {
		for _, drift := range n.status.Drift {
			if drift.At.After(n.DriftSeen) {
				n.DriftSeen, c.told.Warnings = drift.At, append(c.told.Warnings, fmt.Sprintf("machine %s: %s was changed or deleted, and has been put back", n.Name, drift.Path))
			}
		}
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
