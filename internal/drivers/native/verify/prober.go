// Package verify is the health gate of a change. It measures which health checks pass before the change,
// and holds each changed machine, and the change as a whole, to those.
package verify

import (
	"context"
	"slices"
	"sync"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

var (
	// RoutineChecks are those that Ready and every step of a change depend on, the likelier cause first.
	RoutineChecks = []health.Check{health.Tokens, health.Controllers, health.Scheduler, health.DNS}
	// Reasons has the reason of the wait for each check that can fail.
	Reasons = map[health.Check]string{
		health.Tokens:      "TokensRejected",
		health.Controllers: "ControllersNotReconciling",
		health.Scheduler:   "SchedulerNotScheduling",
		health.DNS:         "DNSNotAnswering",
		health.PodDNS:      "DNSNotAnswering",
	}
	// Blamed maps a check to the process whose log is likeliest to explain its failure.
	Blamed = map[health.Check]string{
		health.Tokens:      nodeconfig.APIServer,
		health.Controllers: nodeconfig.ControllerManager,
		health.Scheduler:   nodeconfig.Scheduler,
		health.PodDNS:      nodeconfig.Kubelet,
	}
	// Leased are the processes of which only the leader does any work.
	Leased = []string{nodeconfig.ControllerManager, nodeconfig.Scheduler}
)

// Checks returns the routine checks for a cluster with or without a DNS server.
func Checks(withDNS bool) []health.Check {
	return slices.DeleteFunc(slices.Clone(RoutineChecks), func(check health.Check) bool { return check == health.DNS && !withDNS })
}

// Runners holds each cluster's probes, which continue between steps. The zero value is ready for use.
type Runners struct{ byCluster sync.Map }

// Close stops a cluster's probes and forgets them.
func (r *Runners) Close(cluster drivers.Ref) {
	if runner, known := r.byCluster.LoadAndDelete(cluster); known {
		runner.(*health.Runner).Close()
	}
}

// Prober runs health checks on one cluster.
type Prober struct {
	Cluster *model.Cluster
	API     model.API
	Drivers *drivers.Registry
	Runners *Runners
}

// Runner returns the cluster's runner. A new one starts from the failures in the stored state.
func (p Prober) Runner() *health.Runner {
	c := p.Cluster
	runner, known := p.Runners.byCluster.Load(c.Request.Cluster)
	if !known {
		runner, _ = p.Runners.byCluster.LoadOrStore(c.Request.Cluster, health.NewRunner(c.State.Failing))
	}
	return runner.(*health.Runner)
}

// Request returns the request for a probe with some checks.
func (p Prober) Request(checks ...health.Check) health.Request {
	config := p.Cluster.Request.Config
	return health.Request{Checks: checks, PauseImage: nodeconfig.Image(config, release.ImagePause), Domain: config.Network.Domain}
}

// APIServerOf returns the way to a control-plane machine's own API server.
func (p Prober) APIServerOf(n *model.Node) health.Server {
	server := health.Server{Name: n.Name}
	driver, err := p.Drivers.MachineDriver(n.Member.Driver)
	if err == nil && len(p.Cluster.Nodes.Present(v1.RoleControlPlane)) > 1 {
		server.Dial = agentdial.APIServer(driver, n.Member.Machine)
	}
	return server
}

// RecordFailing stores the routine checks that are failing, so that a restart of the server does not forget them.
func (p Prober) RecordFailing() { p.Cluster.State.Failing = p.Runner().Failing(RoutineChecks...) }

// Change returns the verification of the change that the step is part of, and starts one if need be. It returns nil if there is no change.
// Nothing is verified while the cluster is created, restored, rotated, rolled back or kept on its applied configuration.
func (p Prober) Change() *Change {
	c, s := p.Cluster, p.Cluster.State
	if c.Request.Fallback || s.Version == "" || s.Busy() != "" {
		return nil
	}
	config := model.Digest(c.Request.Config)
	if config == s.AppliedConfig {
		return nil
	}
	switch last := s.Verification; {
	case last != nil && last.Config == config:
	case last != nil && c.Nodes.Some((*model.Node).MidChange):
		// What the last change has broken is not the cluster's state before this one.
		gate := health.Gate{Measured: last.Measured, Required: last.Required}
		s.Verification = &model.Verification{Config: config, Gate: gate, Token: last.Token, LookupNode: last.LookupNode}
	default:
		s.Verification = &model.Verification{Config: config}
	}
	if goal := s.Upgrade.Goal(); s.Verification.Stage.Goal != goal {
		s.Verification.Stage = model.StageProofs{Goal: goal}
	}
	return &Change{prober: p, Verification: s.Verification}
}

// Conclude is the last gate of a change. It probes only if nothing else is waited for.
func (p Prober) Conclude(ctx context.Context, waiting bool) (model.Outcome, error) {
	change := p.Change()
	if change == nil || waiting {
		return model.Outcome{}, nil
	}
	// A change that has yet to work on an etcd or control-plane machine, whatever the cause,
	// must not become the applied spec, which rollbacks and restores rely on.
	unproven := p.Cluster.Nodes.Where(func(n *model.Node) bool { return n.Core() && n.MidChange() })
	if out := model.AwaitSynced(unproven); !out.Done() {
		return out, nil
	}
	return change.VerifyCluster(ctx)
}

// End forgets the baseline, which the next change measures anew, unless a node is in the middle of the change.
func (p Prober) End() {
	c := p.Cluster
	if c.State.Verification != nil && !c.Nodes.Some((*model.Node).MidChange) {
		c.State.Verification = nil
		p.Runner().Stop()
	}
}
