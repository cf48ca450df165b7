package native

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/logcause"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// exitLimit is how often a process may exit while its change is verified. It does so once if it loses its lease.
const exitLimit = 2

var (
	// leased are the processes of which only the leader does any work.
	leased = []string{nodeconfig.ControllerManager, nodeconfig.Scheduler}
	// podProcesses are those that a new pod needs on its node.
	podProcesses = []string{nodeconfig.Containerd, nodeconfig.Kubelet, nodeconfig.KubeProxy}
)

// verification is what is known of whether a change works. It exists from before the change's first effect until it is applied or rolled back.
type verification struct {
	health.Gate
	// Config identifies the configuration that is being applied.
	Config string `json:"config"`
	// Token was issued before the change.
	Token health.Token `json:"token,omitzero"`
	// LookupNode is the first machine on which one of podProcesses changes, until a new pod there has been checked.
	LookupNode string `json:"lookupNode,omitempty"`
	// Pending is true if something has changed since the last probe.
	Pending bool `json:"pending,omitempty"`
	// DNS identifies the DNS configuration that has been tried.
	DNS   string      `json:"dns,omitempty"`
	Stage stageProofs `json:"stage,omitzero"`
	// PIDs are those that each changed process of the present step's node has had.
	PIDs map[string][]int `json:"pids,omitempty"`
}

// stageProofs is what needs showing only once in a change, or in each stage of an upgrade.
type stageProofs struct {
	Goal string `json:"goal,omitempty"`
	// Led lists the processes that have worked as leaders.
	Led    []string `json:"led,omitempty"`
	Worker bool     `json:"worker,omitempty"`
}

// verifier decides whether a change may go on. A change is held only to the checks that passed before it,
// and nothing is verified while the cluster is created, restored, rolled back or kept on its applied configuration.
type verifier struct {
	c *cluster
	*verification
}

// verifier returns false if the step is no part of a change. It starts the verification if need be.
func (c *cluster) verifier() (verifier, bool) {
	s := c.state
	if c.request.Fallback || s.Version == "" || c.busy() != "" {
		return verifier{}, false
	}
	config := digest(c.request.Config)
	if config == s.AppliedConfig {
		return verifier{}, false
	}
	switch last := s.Verification; {
	case last != nil && last.Config == config:
	case last != nil && c.some((*node).midChange):
		// What the last change has broken is not the cluster's state before this one.
		gate := health.Gate{Measured: last.Measured, Required: last.Required}
		s.Verification = &verification{Config: config, Gate: gate, Token: last.Token, LookupNode: last.LookupNode}
	default:
		s.Verification = &verification{Config: config}
	}
	if goal := s.Upgrade.goal(); s.Verification.Stage.Goal != goal {
		s.Verification.Stage = stageProofs{Goal: goal}
	}
	return verifier{c: c, verification: s.Verification}, true
}

// endVerification forgets the baseline, which the next change measures anew.
func (c *cluster) endVerification() {
	if c.state.Verification != nil && !c.some((*node).midChange) {
		c.state.Verification = nil
		c.runner().Stop()
	}
}

// midChange is true from when a node is sent a change until that, or its rollback, has worked.
func (n *node) midChange() bool { return n.Shape == restarting && n.staying() }

// unproven is true of an etcd or control-plane machine on which a change has yet to work. Whoever is to blame for that,
// the change must not become the applied spec, which rollbacks and restores rely on.
func (n *node) unproven() bool { return n.core() && n.midChange() }

// changes lists those of some processes that the node's plan restarts.
func (n *node) changes(processes ...string) []string {
	definitions := n.plan.Definitions()
	return slices.DeleteFunc(slices.Clone(processes), func(name string) bool { return definitions[name] == n.Definitions[name] })
}

func (c *cluster) runner() *health.Runner {
	runner, known := c.runners.Load(c.request.Cluster)
	if !known {
		runner, _ = c.runners.LoadOrStore(c.request.Cluster, health.NewRunner(c.state.Failing))
	}
	return runner.(*health.Runner)
}

func (c *cluster) probeRequest(checks ...health.Check) health.Request {
	config := c.request.Config
	return health.Request{Checks: checks, PauseImage: nodeconfig.Image(config, release.ImagePause), Domain: config.Network.Domain}
}

// apiServerOf returns the way to a control-plane machine's own API server.
func (c *cluster) apiServerOf(n *node) health.Server {
	server := health.Server{Name: n.Name}
	if driver, err := c.Drivers.MachineDriver(n.member.Driver); err == nil && len(c.controlPlane()) > 1 {
		server.Dial = agentdial.APIServer(driver, n.member.Machine)
	}
	return server
}

// controlPlane lists the machines that may run an API server, a controller manager and a scheduler.
func (c *cluster) controlPlane() []*node {
	return c.where(func(n *node) bool { return n.has(v1.RoleControlPlane) && !n.lost() })
}

// checks are those of every step.
func (v verifier) checks() []health.Check {
	if v.c.request.Config.Components.DNS.Disabled {
		return withoutDNS(routineChecks)
	}
	return slices.Clone(routineChecks)
}

// probe returns a step's report once there is one. A cluster that has no client is unknown.
func (v verifier) probe(ctx context.Context, step string, request health.Request) (health.Report, bool) {
	v.Begin(step)
	client, err := v.c.workload()
	if err != nil {
		return nil, true
	}
	request.Token = v.Token
	return v.c.runner().Run(ctx, v.Config+v.Stage.Goal+step, client.Health(), request)
}

// measure finds out what the cluster can do before some nodes change, or else its objects. It reports whether that is known and stored.
func (v verifier) measure(ctx context.Context, next []*node) (done bool) {
	checks := v.checks()
	var lookupOn *node
	if i := slices.IndexFunc(next, func(n *node) bool { return len(n.changes(podProcesses...)) > 0 }); i >= 0 && slices.Contains(checks, health.DNS) {
		lookupOn, checks = next[i], append(checks, health.PodDNS)
	}
	if len(v.Unmeasured(checks)) == 0 {
		return true
	}
	defer v.reportExcused(v.Unmeasured(checks))
	v.excuseWhatIsDown(ctx, checks, lookupOn)
	checks = v.Unmeasured(checks)
	if len(checks) == 0 {
		return true
	}
	request := v.c.probeRequest(checks...)
	if slices.Contains(checks, health.PodDNS) {
		v.LookupNode = lookupOn.Name
		request.Node, request.ShellImage = lookupOn.Name, release.ImageName("", release.ImageCheck, lookupOn.Version)
	}
	const what = "the cluster's health to be checked before the change"
	if report, ended := v.probe(ctx, "baseline", request); ended {
		v.Measure(checks, report)
		v.c.next(what)
	} else {
		v.c.wait(what)
	}
	return false
}

// reportExcused says which of some checks, which had no baseline at the start of the step, the change now does without.
func (v verifier) reportExcused(checks []health.Check) {
	excused := slices.DeleteFunc(checks, func(check health.Check) bool {
		return !slices.Contains(v.Measured, check) || slices.Contains(v.Required, check)
	})
	if len(excused) > 0 {
		message := fmt.Sprintf("The change is not held to the health checks %v, which did not pass before it", excused)
		v.c.told.Events = append(v.c.told.Events, drivers.Event{Reason: "ChangeUnverified", Message: message})
	}
}

// excuseWhatIsDown spares a correction the wait for checks that cannot pass. It also gets the token that the change must keep valid.
func (v verifier) excuseWhatIsDown(ctx context.Context, checks []health.Check, lookupOn *node) {
	client, err := v.c.workload()
	if err == nil {
		_, err = client.Version(ctx)
	}
	if err != nil {
		v.Excuse(checks...)
		return
	}
	if v.Token.Value == "" && slices.Contains(v.Unmeasured(checks), health.Tokens) {
		if v.Token, err = client.Health().IssueToken(ctx); err != nil {
			v.Excuse(health.Tokens)
		}
	}
	if !v.c.some(func(n *node) bool { return n.process(nodeconfig.ControllerManager).Healthy }) {
		v.Excuse(health.Controllers, health.Scheduler)
	}
	if !v.c.some(func(n *node) bool { return n.process(nodeconfig.Scheduler).Healthy }) {
		v.Excuse(health.Scheduler)
	}
	// The DNS server reaches the API through a Service, and what is to carry those in kube-proxy's place may come only later.
	dropsProxy := v.c.request.Config.Components.KubeProxy.Disabled && v.c.some(func(n *node) bool { return n.Definitions[nodeconfig.KubeProxy] != "" })
	if dns, _ := client.Health().DNSStatus(ctx); !dns.Available || dropsProxy {
		v.Excuse(health.DNS, health.PodDNS)
	}
	if lookupOn == nil {
		return
	}
	if registered, _ := client.Node(ctx, lookupOn.Name); registered == nil || !workload.Ready(registered) {
		v.Excuse(health.PodDNS)
	}
}

// verifyNode reports whether the cluster does its job now that a node runs its new plan. It fails the node if it does not.
// Every etcd and control-plane machine is verified, and of the workers the first.
func (v verifier) verifyNode(ctx context.Context, n *node) bool {
	checks := v.checks()
	if n.Name == v.LookupNode && slices.Contains(checks, health.DNS) {
		checks = append(checks, health.PodDNS)
	}
	checks = v.Requires(checks)
	if len(checks) == 0 || !n.core() && v.Stage.Worker && n.Name != v.LookupNode {
		v.Pending = true
		return true
	}
	step := "machine " + n.Name
	if v.c.some(func(other *node) bool {
		return other != n && "machine "+other.Name == v.Step && other.midChange() && other.healthy()
	}) {
		n.wait("the cluster to pass its health checks after the change of " + v.Step)
		return false
	}
	if v.Step != step {
		v.Begin(step)
		v.PIDs = map[string][]int{}
	}
	if process := v.crashLooping(n); process != "" {
		pids := v.PIDs[process]
		log := logOfRun(n.log(ctx, process), pids[len(pids)-2])
		v.reject(n, reasonCrashLooping, process, log, fmt.Errorf("%s is crash-looping: %s", process, logcause.Cause(fromLastError(log))))
		return false
	}

	request := v.c.probeRequest(checks...)
	request.Node, request.ShellImage = n.Name, release.ImageName("", release.ImageCheck, v.c.wantedVersions(n).Version)
	if n.has(v1.RoleControlPlane) {
		request.Server, request.Leadership = new(v.c.apiServerOf(n)), v.leadership(n)
	}
	verdict, obstacle := v.judge(ctx, step, request)
	switch verdict {
	case health.Retry:
		n.wait(awaited(obstacle))
		return false
	case health.Rejected:
		process, log := n.process(blamed[obstacle.Check]).Name, ""
		if process != "" {
			log = n.log(ctx, process)
		}
		v.reject(n, failureReasons[obstacle.Check], process, log, fmt.Errorf("after the change %s", obstacle.Detail))
		return false
	}
	if request.Leadership != nil {
		v.Stage.Led = append(v.Stage.Led, request.Leadership.Leases...)
	}
	if n.Name == v.LookupNode {
		v.LookupNode = ""
	}
	v.Stage.Worker = v.Stage.Worker || !n.core()
	v.Pending, v.PIDs = false, nil
	return true
}

// judge takes one probe further. Its verdict is Retry while that runs.
func (v verifier) judge(ctx context.Context, step string, request health.Request) (health.Verdict, health.Failure) {
	report, ended := v.probe(ctx, step, request)
	if !ended {
		return health.Retry, health.Failure{Detail: v.LastFailure}
	}
	verdict, obstacle := v.Judge(request.Checks, report)
	if verdict == health.Unverified {
		message := fmt.Sprintf("The change goes on without the health check %s, which cannot tell: %s", obstacle.Check, obstacle.Detail)
		v.c.told.Events = append(v.c.told.Events, drivers.Event{Reason: "ChangeUnverified", Message: message, Warning: true})
	}
	return verdict, obstacle
}

func awaited(obstacle health.Failure) string {
	const what = "the cluster to pass its health checks"
	if obstacle.Detail == "" {
		return what
	}
	return what + " (" + obstacle.Detail + ")"
}

// crashLooping names a changed process that keeps exiting. Its agent forgives one that runs well on standby in between.
func (v verifier) crashLooping(n *node) string {
	if v.PIDs == nil {
		v.PIDs = map[string][]int{}
	}
	for _, process := range n.status.Processes {
		if process.PID == 0 || slices.Contains(v.PIDs[process.Name], process.PID) || len(n.changes(process.Name)) == 0 {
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
func (v verifier) leadership(n *node) *health.Leadership {
	others := slices.DeleteFunc(v.c.controlPlane(), func(other *node) bool { return other == n })
	if len(others) == 0 {
		// They may have exited with their API server, and need not wait for their own old leases.
		if len(n.changes(nodeconfig.APIServer, nodeconfig.Etcd, nodeconfig.ControllerManager, nodeconfig.Scheduler)) == 0 {
			return nil
		}
		return &health.Leadership{Leases: leased, Machine: n.Name, Alone: true}
	}
	unproven := slices.DeleteFunc(n.changes(leased...), func(name string) bool { return slices.Contains(v.Stage.Led, name) })
	ambiguous := slices.ContainsFunc(others, func(other *node) bool { return other.hostname() == n.hostname() })
	if len(unproven) == 0 || ambiguous {
		return nil
	}
	return &health.Leadership{Leases: unproven, Machine: n.Name, Hostname: n.hostname()}
}

// hostname is a guess unless the agent or the driver reports it. A probe checks it before it relies on it.
func (n *node) hostname() string {
	if n.status != nil && n.status.Hostname != "" {
		return n.status.Hostname
	}
	for _, address := range n.member.Addresses {
		if address.Type == corev1.NodeHostName {
			return address.Address
		}
	}
	return n.Name
}

// reject fails a node as a process that does not start would, which has the change rolled back.
func (v verifier) reject(n *node, reason, process, log string, err error) {
	v.Begin("")
	v.c.runner().Stop()
	if process != "" {
		err = &drivers.ProcessError{Err: err, Machine: n.Name, Process: process, Log: logcause.Excerpt(log)}
	}
	n.fail(harm{drivers.Explain(err, v.c.advisor().changeRejected(reason, n.Name))})
}

// verifyChange probes once more if workers or objects have changed since the last time. It keeps the step waiting until that has passed.
func (v verifier) verifyChange(ctx context.Context) error {
	checks := v.Requires(v.checks())
	v.Pending = v.Pending && len(checks) > 0
	if !v.Pending {
		return nil
	}
	switch verdict, obstacle := v.judge(ctx, "whole", v.c.probeRequest(checks...)); verdict {
	case health.Retry:
		v.c.wait(awaited(obstacle))
	case health.Rejected:
		v.c.state.ObjectsApplied, v.c.state.RevertSystem = "", true
		err := drivers.InvalidConfig(fmt.Errorf("after the change %s", obstacle.Detail))
		return drivers.Explain(err, v.c.advisor().changeRejected(failureReasons[obstacle.Check], ""))
	default:
		v.Pending = false
	}
	return nil
}
