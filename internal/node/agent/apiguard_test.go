package agent

import (
	"testing"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
)

func TestAnAPIServerIsSuspendedOnlyWhileItsOwnEtcdMemberHasFailed(t *testing.T) {
	etcdUp := agentapi.ProcessStatus{Name: agentapi.EtcdProcess, PID: 1, Healthy: true}
	etcdDown := agentapi.ProcessStatus{Name: agentapi.EtcdProcess}
	apiUp := agentapi.ProcessStatus{Name: agentapi.APIServerProcess, PID: 2, Healthy: true}
	apiFailing := agentapi.ProcessStatus{Name: agentapi.APIServerProcess, PID: 2}
	apiStopped := agentapi.ProcessStatus{Name: agentapi.APIServerProcess}
	type period struct {
		etcd, api   agentapi.ProcessStatus
		othersServe bool
		lasts       time.Duration
	}
	failed := period{etcdDown, apiFailing, true, time.Minute}
	for name, c := range map[string]struct {
		history   []period
		suspended bool
	}{
		"etcd has failed": {[]period{failed}, true},
		"etcd stays down": {[]period{failed, {etcdDown, apiStopped, false, time.Minute}}, true},
		"etcd recovers":   {[]period{failed, {etcdUp, apiStopped, true, time.Second}}, false},
		"etcd restarts twice": {[]period{
			{etcdDown, apiFailing, true, 10 * time.Second}, {etcdUp, apiUp, true, time.Second}, {etcdDown, apiFailing, true, 10 * time.Second},
		}, false},
		"no other API server is ready":     {[]period{{etcdDown, apiFailing, false, time.Minute}}, false},
		"the API server alone is failing":  {[]period{{etcdUp, apiFailing, true, time.Minute}}, false},
		"the API server uses another etcd": {[]period{{etcdDown, apiUp, true, time.Minute}}, false},
		"etcd runs on machines of its own": {[]period{{agentapi.ProcessStatus{}, apiFailing, true, time.Minute}}, false},
		"a restore has taken both off":     {[]period{failed, {lasts: time.Second}}, false},
		"a new member waits for promotion": {[]period{{etcdDown, apiStopped, true, time.Minute}}, false},
	} {
		var guard apiGuard
		now := time.Now()
		for _, p := range c.history {
			for end := now.Add(p.lasts); now.Before(end); now = now.Add(time.Second) {
				guard.update([]agentapi.ProcessStatus{p.etcd, p.api}, func() bool { return p.othersServe }, now)
			}
		}
		if guard.suspended != c.suspended {
			t.Errorf("%s: suspended is %t", name, guard.suspended)
		}
	}
}
