package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/test/support/await"
	fake "slipway.dev/slipway/test/support/nativefake"
)

// probedCluster passes each check once it has failed it the given number of times.
type probedCluster struct {
	health.Cluster
	failures        map[health.Check]int
	noDNS, noTokens bool
}

func (p probedCluster) Probe(_ context.Context, r health.Request) health.Report {
	report := health.Report{}
	for _, check := range r.Checks {
		report[check] = health.Finding{Outcome: health.Passed}
		if p.failures[check] > 0 {
			p.failures[check]--
			report[check] = health.Finding{Outcome: health.Failed}
		}
	}
	return report
}

func (p probedCluster) IssueToken(context.Context) (health.Token, error) {
	if p.noTokens {
		return health.Token{}, errors.New("refused")
	}
	return health.Token{Value: "before"}, nil
}

func (p probedCluster) DNSStatus(context.Context) (health.DNSStatus, error) {
	return health.DNSStatus{Available: !p.noDNS}, nil
}

type probedClient struct {
	workload.Client
	cluster probedCluster
}

func (c probedClient) Health() health.Cluster { return c.cluster }

func TestAChangeIsHeldOnlyToTheChecksThatPassedBeforeIt(t *testing.T) {
	const routine = "[Tokens Controllers Scheduler DNS]"
	failing := func(times int) probedCluster {
		return probedCluster{failures: map[health.Check]int{health.Scheduler: times}}
	}
	for name, c := range map[string]struct {
		cluster                     probedCluster
		down, newKubeletOn          string
		noAPI, dnsDisabled, excuses bool
		required                    string
	}{
		"all is well":             {required: routine},
		"a check fails once":      {cluster: failing(1), required: "[Tokens Controllers DNS Scheduler]"},
		"a check fails twice":     {cluster: failing(2), required: "[Tokens Controllers DNS]", excuses: true},
		"no API server":           {noAPI: true, required: "[]", excuses: true},
		"no token is issued":      {cluster: probedCluster{noTokens: true}, required: "[Controllers Scheduler DNS]", excuses: true},
		"no controller manager":   {down: nodeconfig.ControllerManager, required: "[Tokens DNS]", excuses: true},
		"no scheduler":            {down: nodeconfig.Scheduler, required: "[Tokens Controllers DNS]", excuses: true},
		"DNS is down":             {cluster: probedCluster{noDNS: true}, required: "[Tokens Controllers Scheduler]", excuses: true},
		"DNS is disabled":         {dnsDisabled: true, newKubeletOn: "ready", required: "[Tokens Controllers Scheduler]"},
		"a kubelet changes":       {newKubeletOn: "ready", required: "[Tokens Controllers Scheduler DNS PodDNS]"},
		"on a machine of no Node": {newKubeletOn: "unregistered", required: routine, excuses: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := fake.Server("a")
			server.Status.Processes = append(server.Status.Processes, agentapi.ProcessStatus{Name: nodeconfig.ControllerManager, Healthy: true})
			fake.Down(c.down)(server)
			cluster, calls := fake.Cluster(server)
			cluster.Request.Config.Components.DNS.Disabled = c.dnsDisabled
			var next model.Nodes
			if c.newKubeletOn != "" {
				next = model.Nodes{fake.Worker(c.newKubeletOn, fake.Outdated)}
				next[0].Definitions = map[string]string{nodeconfig.Kubelet: "old"}
			}
			prober := Prober{Cluster: cluster, API: fake.NoAPI, Runners: &Runners{}}
			if !c.noAPI {
				prober.API = func() (workload.Client, error) { return probedClient{fake.NewClient(calls, "ready"), c.cluster}, nil }
			}
			var all model.Outcome
			await.Nil(t, func() error {
				out := prober.Change().Measure(t.Context(), next)
				all.Merge(out)
				if !out.Done() {
					return errors.New(out.Progress.WaitingFor)
				}
				return nil
			})

			stored := cluster.State.Verification
			if fmt.Sprint(stored.Required) != c.required || (len(all.Events) == 1) != c.excuses {
				t.Errorf("it requires %v, with the events %v", stored.Required, all.Events)
			}
			if all.Advanced == c.noAPI {
				t.Errorf("a step to store the baseline is asked for: %t", all.Advanced)
			}
			if (stored.Token.Value == "before") != slices.Contains(stored.Required, health.Tokens) {
				t.Errorf("the token is %q", stored.Token.Value)
			}
			if (stored.LookupNode == "ready") != slices.Contains(stored.Required, health.PodDNS) {
				t.Errorf("the lookup is on %q", stored.LookupNode)
			}
		})
	}
}
