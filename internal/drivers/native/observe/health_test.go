package observe

import (
	"context"
	"errors"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/verify"
	"slipway.dev/slipway/internal/drivers/native/workers"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

// dnsCluster reports a DNS status. Its probes find nothing, so the stored failures stay.
type dnsCluster struct {
	health.Cluster
	status health.DNSStatus
	err    error
}

func (d dnsCluster) DNSStatus(context.Context) (health.DNSStatus, error) { return d.status, d.err }
func (dnsCluster) Probe(context.Context, health.Request) health.Report   { return nil }

type dnsClient struct {
	workload.Client
	cluster dnsCluster
}

func (c dnsClient) Health() health.Cluster { return c.cluster }

func TestADNSServerThatIsDownIsReportedUnlessItIsOnlyAnEffect(t *testing.T) {
	missing := health.DNSStatus{Missing: "it was deleted"}
	creating := func(c *model.Cluster) { c.State.Version = "" }
	restoring := func(c *model.Cluster) { c.State.Restore = &model.Restore{} }
	disabled := func(c *model.Cluster) { c.Request.Config.Components.DNS.Disabled = true }
	noProxy := func(c *model.Cluster) { c.Request.Config.Components.KubeProxy.Disabled = true }
	for name, c := range map[string]struct {
		status                    health.DNSStatus
		err                       error
		edit                      func(*model.Cluster)
		earlier, problem, reasons string
		maintain                  bool
	}{
		"it is available":         {status: health.DNSStatus{Available: true}},
		"it is disabled":          {status: missing, edit: disabled},
		"it cannot be read":       {err: errors.New("forbidden"), problem: "forbidden"},
		"it is missing":           {status: missing, problem: "it was deleted", reasons: "DNSMissing", maintain: true},
		"during the creation":     {status: missing, edit: creating, problem: "no ready pod"},
		"during a restore":        {status: missing, edit: restoring, problem: "no ready pod"},
		"its pod is pending":      {status: health.DNSStatus{Pending: "no image"}, problem: "no image", reasons: "DNSNotReady"},
		"there is no kube-proxy":  {edit: noProxy, problem: "kube-proxy is disabled", reasons: "DNSNotReady"},
		"a machine is the cause":  {earlier: "a is down", problem: "a is down"},
		"it crashes in any case":  {status: health.DNSStatus{CrashingPod: "p"}, earlier: "a is down", problem: "a is down", reasons: "DNSCrashLooping"},
		"only one pod is failing": {status: health.DNSStatus{Available: true, CrashingPod: "p"}, reasons: "DNSCrashLooping"},
	} {
		cluster, _ := fake.Cluster()
		if c.edit != nil {
			c.edit(cluster)
		}
		seen := drivers.Observation{Problem: c.earlier}
		available := observeDNS(t.Context(), cluster, dnsClient{cluster: dnsCluster{status: c.status, err: c.err}}, &seen)
		if available != c.status.Available || fake.Reasons(seen.Waits) != c.reasons || seen.MaintenanceDue != c.maintain {
			t.Errorf("%s: available is %t: %+v", name, available, seen)
		}
		if (seen.Problem == "") != (c.problem == "") || !strings.Contains(seen.Problem, c.problem) {
			t.Errorf("%s: the problem is %q", name, seen.Problem)
		}
	}
}

func TestAFailingHealthCheckIsListedBeforeItsEffects(t *testing.T) {
	const node = workers.ReasonNodeNotReady
	for name, c := range map[string]struct {
		failing            health.Check
		dnsDown, restoring bool
		problem, reasons   string
	}{
		"the controllers": {
			failing: health.Controllers, problem: "kube-controller-manager runs, but it fails", reasons: "ControllersNotReconciling " + node,
		},
		"DNS, which needs Nodes":   {failing: health.DNS, problem: "it fails", reasons: node + " DNSNotAnswering"},
		"DNS, which has no pod":    {failing: health.DNS, dnsDown: true, problem: "the cluster's DNS has no ready pod", reasons: node + " DNSNotReady"},
		"nothing during a restore": {failing: health.Controllers, restoring: true, reasons: node},
	} {
		cluster, _ := fake.Cluster(fake.Server("a"))
		cluster.State.Failing = []health.Failure{{Check: c.failing, Detail: "it fails"}}
		if c.restoring {
			cluster.State.Restore = &model.Restore{}
		}
		observer := Observer{Cluster: cluster, Prober: verify.Prober{Cluster: cluster, Runners: &verify.Runners{}}}
		seen := drivers.Observation{Waits: []v1.Wait{{Reason: node}}}
		observer.health(t.Context(), dnsClient{cluster: dnsCluster{status: health.DNSStatus{Available: !c.dnsDown}}}, &seen)
		if seen.Problem != c.problem || fake.Reasons(seen.Waits) != c.reasons {
			t.Errorf("%s: %q, with the waits %q", name, seen.Problem, fake.Reasons(seen.Waits))
		}
	}
}
