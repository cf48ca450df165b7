package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor/probe"
)

// suspendAfter outlasts a leader election and an ordinary restart of etcd.
const suspendAfter = 15 * time.Second

// guardAPIServer keeps the host's API server stopped while the local etcd member has failed and another API server is ready.
// Such an API server keeps its watches open but sends nothing on them. Pods reach it through the kubernetes Service,
// which has no health checks, so they reconnect only when it exits.
func guardAPIServer(ctx context.Context, a *Agent) {
	var guard apiGuard
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		config, _ := a.current()
		if config == nil || a.defragmentations.Load() > 0 {
			guard.failingSince = time.Time{}
			return
		}
		othersServe := func() bool { return AnyAPIServerReady(ctx, *config) }
		before := guard.suspended
		guard.update(a.supervisor.Status(), othersServe, time.Now())
		switch {
		case guard.suspended && !before:
			logrus.Warn("Stopping the API server until its etcd member is healthy, so that its clients move to another")
			a.supervisor.Suspend(agentapi.APIServerProcess, "its etcd member is healthy again")
		case before && !guard.suspended:
			a.supervisor.Resume(agentapi.APIServerProcess)
		}
	}, time.Second)
}

// apiGuard decides whether the API server is suspended.
type apiGuard struct {
	// failingSince is when the API server and etcd were first seen to fail together.
	failingSince time.Time
	suspended    bool
}

// update calls othersServe, which probes other machines, only when the answer matters.
func (g *apiGuard) update(processes []agentapi.ProcessStatus, othersServe func() bool, now time.Time) {
	etcd, hasEtcd := findProcess(processes, agentapi.EtcdProcess)
	api, hasAPI := findProcess(processes, agentapi.APIServerProcess)
	switch {
	case !hasEtcd || !hasAPI || etcd.Healthy:
		*g = apiGuard{}
	case g.suspended:
	case api.Healthy || api.PID == 0:
		g.failingSince = time.Time{}
	case g.failingSince.IsZero():
		g.failingSince = now
	case now.Sub(g.failingSince) < suspendAfter:
	case othersServe():
		g.suspended = true
	default:
		// etcd has no quorum. Restart the clock, so that this member gets the full time to recover once quorum is back.
		g.failingSince = now
	}
}

func findProcess(processes []agentapi.ProcessStatus, name string) (agentapi.ProcessStatus, bool) {
	i := slices.IndexFunc(processes, func(p agentapi.ProcessStatus) bool { return p.Name == name })
	if i < 0 {
		return agentapi.ProcessStatus{}, false
	}
	return processes[i], true
}

// AnyAPIServerReady reports whether any API server in a node config is ready, which implies that etcd has quorum.
func AnyAPIServerReady(ctx context.Context, config agentapi.NodeConfig) bool {
	for _, balancer := range config.Balancers {
		if balancer.Listen != agentapi.LocalAPI || balancer.Probe == nil {
			continue
		}
		for _, backend := range balancer.Backends {
			ask := *balancer.Probe
			ask.URL = strings.Replace(ask.URL, balancer.Listen, backend, 1)
			if probe.Check(ctx, ask) == nil {
				return true
			}
		}
	}
	return false
}
