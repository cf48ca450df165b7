package history

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// BeginsReconcile reports whether a request is the read of the cluster's state, with which the provisioner begins each reconcile.
func BeginsReconcile(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, "/secrets/"+v1.StateSecretName(Name))
}

// Transport wraps the transport of the server's client, so that each write counts as a step.
func (r *Run) Transport(next http.RoundTripper) http.RoundTripper { return transport{next, r} }

type transport struct {
	next http.RoundTripper
	run  *Run
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	writes := request.Method != http.MethodGet && !strings.Contains(request.URL.Path, "/events")
	if !writes && !BeginsReconcile(request) {
		return response, err
	}
	t.run.mu.Lock()
	defer t.run.mu.Unlock()
	switch {
	case t.run.started.IsZero():
	case writes:
		t.run.step(request.Context())
	default:
		t.run.safety.surveyIsStale = false
	}
	return response, err
}

// Observe counts each of the server's changes to a machine as a step, and checks its safety. Call it before the server runs.
func (r *Run) Observe(controllers *server.Controllers) error {
	driver, err := controllers.Drivers.MachineDriver(simulated.Name)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.world = simulated.WorldOf(controllers.Drivers)
	controllers.Drivers.AddMachineDriver(observedDriver{driver.(simulatedDriver), r})
	controllers.Clusters.Watch(func(before, after *v1.Cluster) {
		if before != nil && after != nil && before.Status.Message != after.Status.Message {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.note(fmt.Sprintf("    %s: %s", after.Status.Phase, after.Status.Message))
		}
	})
	return nil
}

// judged makes a call to a machine, checks what it did to etcd, and counts it as a step.
func (r *Run) judged(ctx context.Context, c call, do func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started.IsZero() {
		return do()
	}
	var before, after etcdState
	r.view(func(cluster *simulation.Cluster) { before = observeEtcd(cluster, c.machine) })
	err := do()
	r.view(func(cluster *simulation.Cluster) { after = observeEtcd(cluster, c.machine) })
	r.safety.judge(c, before, after)
	if before.quorum && !after.quorum {
		c.what += ", and the quorum is lost"
	}
	if err != nil {
		r.note(fmt.Sprintf("%s: %s: %v", c.machine, c.what, err))
		return err
	}
	r.note(c.machine + ": " + c.what)
	r.step(ctx)
	return nil
}

type simulatedDriver interface {
	drivers.MachineDriver
	drivers.Zoner
	agentdial.Modeller
}

type observedDriver struct {
	simulatedDriver
	run *Run
}

func (d observedDriver) Create(ctx context.Context, m drivers.Machine) (instance drivers.Instance, err error) {
	err = d.run.judged(ctx, call{machine: m.Name, what: "create the instance"}, func() (err error) {
		d.run.noticeMistakes(string(m.Config))
		instance, err = d.simulatedDriver.Create(ctx, m)
		if errors.Is(err, drivers.ErrAlreadyExists) {
			d.run.safety.harm("a second instance was asked for machine " + m.Name)
		}
		return err
	})
	return instance, err
}

func (d observedDriver) Delete(ctx context.Context, m drivers.Machine) (progress drivers.Progress, err error) {
	err = d.run.judged(ctx, call{machine: m.Name, what: "delete the instance", destroys: true}, func() (err error) {
		progress, err = d.simulatedDriver.Delete(ctx, m)
		return err
	})
	return progress, err
}

func (d observedDriver) Model(m drivers.Machine) agentapi.Agent {
	return observedAgent{d.simulatedDriver.Model(m), m.Name, d.run}
}

type observedAgent struct {
	agentapi.Agent
	machine string
	run     *Run
}

func (a observedAgent) Apply(ctx context.Context, plan agentapi.NodeConfig) error {
	etcd, _ := process(&plan, nodeconfig.Etcd)
	crashesEtcd := strings.Contains(strings.Join(etcd.Command, " "), simulation.CrashFlag)
	return a.run.judged(ctx, call{machine: a.machine, what: "apply a node config", crashesEtcd: crashesEtcd}, func() error {
		if err := a.Agent.Apply(ctx, plan); err != nil || a.run.started.IsZero() {
			return err
		}
		a.run.safety.checkAuthorities(&plan)
		for _, p := range plan.Processes {
			a.run.noticeMistakes(strings.Join(p.Command, " "))
		}
		return nil
	})
}

func (a observedAgent) Etcd(ctx context.Context, request agentapi.EtcdRequest) (status agentapi.EtcdStatus, err error) {
	if request.Action == agentapi.EtcdGetStatus {
		return a.Agent.Etcd(ctx, request)
	}
	what := fmt.Sprintf("etcd %v of member %d %s", request.Action, request.MemberID, request.PeerURL)
	err = a.run.judged(ctx, call{machine: a.machine, what: what}, func() (err error) {
		status, err = a.Agent.Etcd(ctx, request)
		return err
	})
	return status, err
}

func (a observedAgent) Reset(ctx context.Context, request agentapi.Reset) (done bool, err error) {
	what := "stop for a restore"
	if request.Wipe {
		what = "replace etcd's data " + request.Snapshot
	}
	err = a.run.judged(ctx, call{machine: a.machine, what: what, restores: true}, func() (err error) {
		done, err = a.Agent.Reset(ctx, request)
		return err
	})
	return done, err
}
