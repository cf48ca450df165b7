package verify

import (
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// podProcesses are those that a new pod needs on its node.
var podProcesses = []string{nodeconfig.Containerd, nodeconfig.Kubelet, nodeconfig.KubeProxy}

// Change decides whether a change may continue. A change is held only to the checks that passed before it.
type Change struct {
	prober Prober
	*model.Verification
}

// checks are those of every step.
func (v *Change) checks() []health.Check {
	return Checks(!v.prober.Cluster.Request.Config.Components.DNS.Disabled)
}

// probe returns a step's report once there is one. The report of a cluster that has no client is empty.
func (v *Change) probe(ctx context.Context, step string, request health.Request) (report health.Report, ended bool) {
	v.Begin(step)
	client, err := v.prober.API()
	if err != nil {
		return nil, true
	}
	request.Token = v.Token
	return v.prober.Runner().Run(ctx, v.Config+v.Stage.Goal+step, client.Health(), request)
}

// Measure finds out what the cluster can do before some nodes change, or else its objects. It waits until that is known and stored.
func (v *Change) Measure(ctx context.Context, next model.Nodes) (out model.Outcome) {
	checks := v.checks()
	var lookupOn *model.Node
	if slices.Contains(checks, health.DNS) {
		lookupOn = next.First(func(n *model.Node) bool { return len(n.Changes(podProcesses...)) > 0 })
	}
	if lookupOn != nil {
		checks = append(checks, health.PodDNS)
	}
	unmeasured := v.Unmeasured(checks)
	if len(unmeasured) == 0 {
		return out
	}
	v.excuseWhatIsDown(ctx, checks, lookupOn)
	if remaining := v.Unmeasured(checks); len(remaining) > 0 {
		out = v.probeBaseline(ctx, remaining, lookupOn)
	}
	excused := slices.DeleteFunc(unmeasured, func(check health.Check) bool {
		return !slices.Contains(v.Measured, check) || slices.Contains(v.Required, check)
	})
	if len(excused) > 0 {
		out.Event("ChangeUnverified", fmt.Sprintf("The change is not held to the health checks %v, which did not pass before it", excused))
	}
	return out
}

func (v *Change) probeBaseline(ctx context.Context, checks []health.Check, lookupOn *model.Node) (out model.Outcome) {
	request := v.prober.Request(checks...)
	if slices.Contains(checks, health.PodDNS) {
		v.LookupNode = lookupOn.Name
		request.Node = lookupOn.Name
		request.ShellImage = release.ImageName("", release.ImageCheck, lookupOn.Version)
	}
	const what = "the cluster's health to be checked before the change"
	if report, ended := v.probe(ctx, "baseline", request); ended {
		v.Gate.Measure(checks, report)
		out.Advance(what)
	} else {
		out.Wait(what)
	}
	return out
}

// excuseWhatIsDown spares a correction the wait for checks that cannot pass. It also gets the token that the change must keep valid.
func (v *Change) excuseWhatIsDown(ctx context.Context, checks []health.Check, lookupOn *model.Node) {
	c := v.prober.Cluster
	client, err := v.prober.API.Ready(ctx)
	if err != nil {
		v.Excuse(checks...)
		return
	}
	if v.Token.Value == "" && slices.Contains(v.Unmeasured(checks), health.Tokens) {
		if v.Token, err = client.Health().IssueToken(ctx); err != nil {
			v.Excuse(health.Tokens)
		}
	}
	if !c.Nodes.Some(func(n *model.Node) bool { return n.Process(nodeconfig.ControllerManager).Healthy }) {
		v.Excuse(health.Controllers, health.Scheduler)
	}
	if !c.Nodes.Some(func(n *model.Node) bool { return n.Process(nodeconfig.Scheduler).Healthy }) {
		v.Excuse(health.Scheduler)
	}
	// The DNS server reaches the API through a Service, and what implements Services in kube-proxy's place may come only later.
	runsProxy := func(n *model.Node) bool { return n.Definitions[nodeconfig.KubeProxy] != "" }
	dropsProxy := c.Request.Config.Components.KubeProxy.Disabled && c.Nodes.Some(runsProxy)
	if dns, _ := client.Health().DNSStatus(ctx); !dns.Available || dropsProxy {
		v.Excuse(health.DNS, health.PodDNS)
	}
	if lookupOn == nil {
		return
	}
	if registered, _ := client.Node(ctx, lookupOn.Name); !model.NodeReady(registered) {
		v.Excuse(health.PodDNS)
	}
}

// Check takes one probe further. Its verdict is Retry while that runs. A check that cannot tell adds a warning to the outcome.
func (v *Change) Check(ctx context.Context, step string, request health.Request, out *model.Outcome) (health.Verdict, health.Failure) {
	report, ended := v.probe(ctx, step, request)
	if !ended {
		return health.Retry, health.Failure{Detail: v.LastFailure}
	}
	verdict, failure := v.Judge(request.Checks, report)
	if verdict == health.Unverified {
		out.Warn("ChangeUnverified", fmt.Sprintf("The change goes on without the health check %s, which cannot tell: %s", failure.Check, failure.Detail))
	}
	return verdict, failure
}

// VerifyCluster probes once more if workers or objects have changed since the last time. It waits until that has passed.
func (v *Change) VerifyCluster(ctx context.Context) (out model.Outcome, err error) {
	checks := v.Requires(v.checks())
	v.Pending = v.Pending && len(checks) > 0
	if !v.Pending {
		return out, nil
	}
	verdict, failure := v.Check(ctx, "whole", v.prober.Request(checks...), &out)
	switch verdict {
	case health.Retry:
		out.Wait(awaited(failure))
	case health.Rejected:
		s := v.prober.Cluster.State
		s.ObjectsApplied = ""
		s.RevertSystem = true
		err := drivers.InvalidConfig(fmt.Errorf("after the change %s", failure.Detail))
		return out, drivers.Explain(err, v.rejectedWait(Reasons[failure.Check], ""))
	default:
		v.Pending = false
	}
	return out, nil
}

func awaited(failure health.Failure) string {
	const what = "the cluster to pass its health checks"
	if failure.Detail == "" {
		return what
	}
	return what + " (" + failure.Detail + ")"
}

func (v *Change) rejectedWait(reason, machine string) v1.Wait {
	c := v.prober.Cluster
	advice := "Slipway rolls the nodes and the cluster's DNS back. Correct the spec or undo the edit; " +
		"if the cause lay elsewhere, run `" + c.Command("retry", c.Request.Cluster.Name) + "`."
	if reason == Reasons[health.Tokens] {
		advice += " To replace an issuer or a key, list the new and the old in repeatedArgs, and remove the old in a later change."
	}
	return v1.Wait{Reason: reason, Machine: machine, NeedsAttention: true, Remedy: advice}
}
