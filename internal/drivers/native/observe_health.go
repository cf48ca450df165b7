package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// The reasons of the waits that are about the cluster's DNS.
const (
	reasonDNSMissing      = "DNSMissing"
	reasonDNSCrashLooping = "DNSCrashLooping"
	reasonDNSNotReady     = "DNSNotReady"
	reasonDNSRejected     = "DNSConfigRejected"
)

// failureReasons has the reason of the wait for each check that can fail.
var failureReasons = map[health.Check]string{
	health.Tokens:      "TokensRejected",
	health.Controllers: "ControllersNotReconciling",
	health.Scheduler:   "SchedulerNotScheduling",
	health.DNS:         "DNSNotAnswering",
	health.PodDNS:      "DNSNotAnswering",
}

// blamed maps a check to the process whose log is likeliest to explain its failure.
var blamed = map[health.Check]string{
	health.Tokens:      nodeconfig.APIServer,
	health.Controllers: nodeconfig.ControllerManager,
	health.Scheduler:   nodeconfig.Scheduler,
	health.PodDNS:      nodeconfig.Kubelet,
}

// routineChecks are those that Ready and every step of a change depend on, the likelier cause first.
var routineChecks = []health.Check{health.Tokens, health.Controllers, health.Scheduler, health.DNS}

func withoutDNS(checks []health.Check) []health.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check health.Check) bool { return check == health.DNS })
}

// observeHealth adds what the latest probes have found, and has another run in the background if one is due.
func (c *cluster) observeHealth(ctx context.Context, client workload.Client, seen *drivers.Observation) {
	checks := routineChecks
	if !c.observeDNS(ctx, client, seen) {
		checks = withoutDNS(checks)
	}
	if c.state.Version == "" || c.state.Restore != nil {
		return
	}
	runner := c.runner()
	if !c.some(func(n *node) bool { return n.core() && n.midChange() }) {
		runner.Monitor(ctx, c.now, c.controlPlaneProcesses(), client.Health(), c.probeRequest(checks...))
	}
	// Maintenance stores them, and puts back what may have drifted.
	seen.MaintenanceDue = seen.MaintenanceDue || len(runner.Failing(routineChecks...)) != len(c.state.Failing)
	var waits []v1.Wait
	for _, failure := range runner.Failing(checks...) {
		waits = append(waits, c.advisor().checkFails(failure, c.controlPlane()))
	}
	if len(waits) == 0 {
		return
	}
	seen.Problem = cmp.Or(seen.Problem, waits[0].Message)
	// Without controllers a new Node gets no pod addresses, and DNS no pods.
	firstEffect := slices.IndexFunc(seen.Waits, func(w v1.Wait) bool { return w.Reason == reasonNodeNotReady || w.Reason == reasonDNSNotReady })
	if firstEffect < 0 || waits[0].Reason == failureReasons[health.DNS] {
		firstEffect = len(seen.Waits)
	}
	seen.Waits = slices.Insert(seen.Waits, firstEffect, waits...)
}

// controlPlaneProcesses changes when one of them restarts.
func (c *cluster) controlPlaneProcesses() string {
	var pids []int
	for _, n := range c.controlPlane() {
		pids = append(pids, n.process(nodeconfig.APIServer).PID, n.process(nodeconfig.ControllerManager).PID, n.process(nodeconfig.Scheduler).PID)
	}
	return fmt.Sprint(pids)
}

// observeDNS reports whether the cluster has a DNS server that should answer.
func (c *cluster) observeDNS(ctx context.Context, client workload.Client, seen *drivers.Observation) (available bool) {
	components := c.request.Config.Components
	if components.DNS.Disabled {
		return false
	}
	status, err := client.Health().DNSStatus(ctx)
	if err != nil {
		seen.Problem = cmp.Or(seen.Problem, "cannot see the cluster's DNS: "+err.Error())
		return false
	}
	if status.Available && status.CrashingPod == "" {
		return true
	}
	// Its objects are applied last in a creation and in a restore.
	expected := c.state.Version != "" && c.state.Restore == nil
	if !expected {
		status.Missing = ""
	}
	wait := c.advisor().dnsDown(status, components.KubeProxy.Disabled)
	// A pod that cannot start for want of a node or a network is no cause.
	if expected && (seen.Problem == "" || wait.Reason != reasonDNSNotReady) {
		seen.Waits = append(seen.Waits, wait)
	}
	if !status.Available {
		seen.Problem = cmp.Or(seen.Problem, wait.Message)
	}
	seen.MaintenanceDue = seen.MaintenanceDue || status.Missing != ""
	return status.Available
}

func (advisor) dnsDown(status health.DNSStatus, withoutProxy bool) v1.Wait {
	const noPod = "the cluster's DNS has no ready pod"
	switch {
	case status.Missing != "":
		return v1.Wait{
			Reason:  reasonDNSMissing,
			Message: "the cluster has no DNS, because " + status.Missing,
			Remedy:  "Slipway applies it again. To run your own DNS server, set spec.components.dns.disabled.",
		}
	case status.CrashingPod != "":
		return v1.Wait{
			Reason:         reasonDNSCrashLooping,
			Message:        fmt.Sprintf("CoreDNS is crash-looping in the pod kube-system/%s: %s", status.CrashingPod, status.CrashCause),
			NeedsAttention: true,
			Remedy:         "Correct its Corefile in spec.addons, or spec.components.dns. An edit that was made in the cluster is reverted at the next maintenance.",
		}
	case withoutProxy:
		return v1.Wait{
			Reason:  reasonDNSNotReady,
			Message: noPod + "; kube-proxy is disabled, so install what carries Services in its place",
			Remedy:  "Install a network plugin that implements Services, or enable kube-proxy.",
		}
	}
	wait := v1.Wait{Reason: reasonDNSNotReady, Message: noPod}
	wait.Remedy = "Wait for it to start. If it does not, run `kubectl describe pods -l k8s-app=kube-dns -n kube-system` in the cluster."
	if status.Pending != "" {
		wait.Message += ": " + status.Pending
	}
	return wait
}

func (a advisor) checkFails(failure health.Failure, controlPlane []*node) v1.Wait {
	wait := v1.Wait{Reason: failureReasons[failure.Check], Message: failure.Detail, NeedsAttention: true}
	wait.Remedy = "Run `kubectl logs -l k8s-app=kube-dns -n kube-system` in the cluster, and correct the Corefile or what keeps CoreDNS from the API server."
	if process, known := blamed[failure.Check]; known && len(controlPlane) > 0 {
		wait.Message = process + " runs, but " + failure.Detail
		wait.Remedy = fmt.Sprintf("Read `%s`, also for the other control-plane machines, and correct that component in the spec.", a.command("logs", controlPlane[0].Name, process))
	}
	return wait
}

func (a advisor) changeRejected(reason, machine string) v1.Wait {
	advice := "Slipway rolls the nodes and the cluster's DNS back. Correct the spec or undo the edit; if the cause lay elsewhere, run `" + a.command("retry", a.cluster.Name) + "`."
	if reason == failureReasons[health.Tokens] {
		advice += " To replace an issuer or a key, list the new and the old in repeatedArgs, and remove the old in a later change."
	}
	return v1.Wait{Reason: reason, Machine: machine, NeedsAttention: true, Remedy: advice}
}

func (advisor) dnsConfigRejected() v1.Wait {
	return v1.Wait{
		Reason:         reasonDNSRejected,
		NeedsAttention: true,
		Remedy:         "Correct the Corefile in spec.addons, or spec.components.dns. The cluster's DNS runs as before.",
	}
}
