package verify

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/text/logcause"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// exitLimit is how often a process may exit while its change is verified. It does so once if it loses its lease.
const exitLimit = 2

// VerifyNode reports whether the cluster works now that a node runs its new node config. It fails the node if the cluster does not.
// Every etcd and control-plane machine is verified, and of the workers the first.
func (v *Change) VerifyNode(ctx context.Context, n *model.Node) (verified bool, out model.Outcome) {
	c := v.prober.Cluster
	checks := v.checks()
	if n.Name == v.LookupNode && slices.Contains(checks, health.DNS) {
		checks = append(checks, health.PodDNS)
	}
	checks = v.Requires(checks)
	if len(checks) == 0 || !n.Core() && v.Stage.Worker && n.Name != v.LookupNode {
		v.Pending = true
		return true, out
	}
	beingVerified := func(other *model.Node) bool {
		return other != n && stepOf(other) == v.Step && other.MidChange() && other.Healthy()
	}
	if c.Nodes.Some(beingVerified) {
		n.Wait("the cluster to pass its health checks after the change of " + v.Step)
		return false, out
	}
	if v.Step != stepOf(n) {
		v.Begin(stepOf(n))
		v.PIDs = map[string][]int{}
	}
	if process := v.crashLooping(n); process != "" {
		pids := v.PIDs[process]
		log := logOfRun(agents.Log(ctx, n, process), pids[len(pids)-2])
		v.reject(n, model.ReasonCrashLooping, process, log, fmt.Errorf("%s is crash-looping: %s", process, logcause.Cause(fromLastError(log))))
		return false, out
	}

	request := v.prober.Request(checks...)
	request.Node = n.Name
	request.ShellImage = release.ImageName("", release.ImageCheck, c.WantedVersions(n).Version)
	if n.Has(v1.RoleControlPlane) {
		request.Server = new(v.prober.APIServerOf(n))
		request.Leadership = v.leadership(n)
	}
	verdict, failure := v.Check(ctx, stepOf(n), request, &out)
	switch verdict {
	case health.Retry:
		n.Wait(awaited(failure))
		return false, out
	case health.Rejected:
		process, log := n.Process(Blamed[failure.Check]).Name, ""
		if process != "" {
			log = agents.Log(ctx, n, process)
		}
		v.reject(n, Reasons[failure.Check], process, log, fmt.Errorf("after the change %s", failure.Detail))
		return false, out
	}
	if request.Leadership != nil {
		v.Stage.Led = append(v.Stage.Led, request.Leadership.Leases...)
	}
	if n.Name == v.LookupNode {
		v.LookupNode = ""
	}
	v.Stage.Worker = v.Stage.Worker || !n.Core()
	v.Pending = false
	v.PIDs = nil
	return true, out
}

func stepOf(n *model.Node) string { return "machine " + n.Name }

// crashLooping names a changed process that keeps exiting. Its agent does not count exits between which it runs well on standby.
func (v *Change) crashLooping(n *model.Node) string {
	if v.PIDs == nil {
		v.PIDs = map[string][]int{}
	}
	for _, process := range n.Status.Processes {
		if process.PID == 0 || slices.Contains(v.PIDs[process.Name], process.PID) || len(n.Changes(process.Name)) == 0 {
			continue
		}
		v.PIDs[process.Name] = append(v.PIDs[process.Name], process.PID)
		if len(v.PIDs[process.Name]) > exitLimit {
			return process.Name
		}
	}
	return ""
}

// leadership has the first changed controller manager and scheduler lead, so that they are tried before another machine gets them.
func (v *Change) leadership(n *model.Node) *health.Leadership {
	others := v.prober.Cluster.Nodes.Present(v1.RoleControlPlane).Where(func(other *model.Node) bool { return other != n })
	if len(others) == 0 {
		// They may have exited with their API server, and need not wait for their own old leases.
		if len(n.Changes(nodeconfig.APIServer, nodeconfig.Etcd, nodeconfig.ControllerManager, nodeconfig.Scheduler)) == 0 {
			return nil
		}
		return &health.Leadership{Leases: Leased, Machine: n.Name, Alone: true}
	}
	unproven := slices.DeleteFunc(n.Changes(Leased...), func(name string) bool { return slices.Contains(v.Stage.Led, name) })
	ambiguous := others.Some(func(other *model.Node) bool { return hostname(other) == hostname(n) })
	if len(unproven) == 0 || ambiguous {
		return nil
	}
	return &health.Leadership{Leases: unproven, Machine: n.Name, Hostname: hostname(n)}
}

// hostname is a guess unless the agent or the driver reports it. A probe checks it before it relies on it.
func hostname(n *model.Node) string {
	if n.Status != nil && n.Status.Hostname != "" {
		return n.Status.Hostname
	}
	for _, address := range n.Member.Addresses {
		if address.Type == corev1.NodeHostName {
			return address.Address
		}
	}
	return n.Name
}

// reject fails a node as a process that does not start would, which has the change rolled back.
func (v *Change) reject(n *model.Node, reason, process, log string, err error) {
	v.Begin("")
	v.prober.Runner().Stop()
	if process != "" {
		err = &drivers.ProcessError{Err: err, Machine: n.Name, Process: process, Log: logcause.Excerpt(log)}
	}
	n.Fail(model.ConfigError{Err: drivers.Explain(err, v.rejectedWait(reason, n.Name))})
}
