// Package controllers tests the machine controllers together, against a real API
// server, with the real native engine on simulated machines.
package controllers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// env has a cluster named a, whose machine driver can be made to fail.
type env struct {
	*testenv.Env
	mu     sync.Mutex
	faults map[string]error
	calls  map[string]int
}

func (e *env) fault(method string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.faults[method] = err
}

func (e *env) call(method string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls[method]++
	return e.faults[method]
}

func (e *env) called(method string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.calls[method]
}

type simulatedDriver interface {
	drivers.MachineDriver
	drivers.Zoner
	drivers.Lister
	agentdial.Modeller
}

type faulty struct {
	simulatedDriver
	env *env
}

func (f faulty) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	if err := f.env.call("Get"); err != nil {
		return drivers.Instance{}, err
	}
	return f.simulatedDriver.Get(ctx, m)
}

func (f faulty) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	if err := f.env.call("Create"); err != nil {
		return drivers.Instance{}, err
	}
	instance, err := f.simulatedDriver.Create(ctx, m)
	if lost := f.env.call("Create's answer"); lost != nil {
		return drivers.Instance{}, lost
	}
	return instance, err
}

func (f faulty) Model(m drivers.Machine) agentapi.Agent {
	return faultyAgent{f.simulatedDriver.Model(m), f.env}
}

type faultyAgent struct {
	agentapi.Agent
	env *env
}

// Apply can withhold the node configs that would start a new etcd member.
func (a faultyAgent) Apply(ctx context.Context, plan agentapi.NodeConfig) error {
	if status, _ := a.Status(ctx); plan.Etcd != nil && !status.HasEtcdData {
		if err := a.env.call("start etcd"); err != nil {
			return err
		}
	}
	return a.Agent.Apply(ctx, plan)
}

func spec(controlPlane int, pool string) string {
	return fmt.Sprintf("controlPlane: {replicas: %d, machine: {driver: simulated}}\npools: [{name: w, %s}]\n", controlPlane, pool)
}

const twoWorkers = "replicas: 2, machine: {driver: simulated}"

func setUp(t *testing.T, spec string) *env {
	t.Helper()
	e := &env{faults: map[string]error{}, calls: map[string]int{}}
	e.Env = testenv.New(t, func(c *server.Controllers) {
		driver, _ := c.Drivers.MachineDriver("simulated")
		c.Drivers.AddMachineDriver(faulty{driver.(simulatedDriver), e})
	})
	e.change(spec)
	return e
}

func (e *env) change(spec string) {
	e.T.Helper()
	e.Apply("Cluster", "a", spec)
	e.Await("a", v1.ClusterReady, "")
}

func (e *env) machine(name string) *v1.Machine {
	e.T.Helper()
	m, err := e.API.Machines(e.Namespace).Get(e.T.Context(), name, metav1.GetOptions{})
	e.Must(err)
	return m
}

// awaitCondition waits until a Machine's condition, formatted as "Status: message", contains all the texts.
func (e *env) awaitCondition(name, kind string, texts ...string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		c := conditions.Get(e.machine(name).Status.Conditions, kind)
		if line := fmt.Sprintf("%s: %s", c.Status, c.Message); slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			return fmt.Errorf("%s of %s is %q; want %q", kind, name, line, texts)
		}
		return nil
	})
}

// awaitReplaced waits until the cluster is ready with the given number of machines with a prefix, none of them old.
func (e *env) awaitReplaced(prefix string, count int, old ...string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		now, status := e.Machines(prefix), e.Cluster("a").Status
		if len(now) != count || status.Phase != v1.ClusterReady ||
			slices.ContainsFunc(now, func(m v1.Machine) bool { return slices.Contains(old, m.Name) || m.Status.Phase != v1.MachineRunning }) {
			return fmt.Errorf("machines: %v; to go: %v; %s: %s", e.Names(prefix), old, status.Phase, status.Message)
		}
		return nil
	})
}

// stop makes a host crash. Its provider still reports it as running.
func (e *env) stop(name string) {
	e.T.Helper()
	e.Simulate("a", func(c *simulation.Cluster) { m := c.Machine(name); m.Stopped, m.StoppedByFault = true, true })
	e.awaitCondition(name, v1.ConditionNodeReady, "False")
}

// stopMember also waits for the Cluster's status, which can report the etcd member's failure later than the Machine's reports its Node's.
// Until then, a control plane may create a machine.
func (e *env) stopMember(name string) {
	e.T.Helper()
	e.stop(name)
	await.Nil(e.T, func() error {
		if role := machinegroup.MemberStatus(e.Cluster("a"), name).Etcd; role == v1.EtcdVoter || role == v1.EtcdLeader {
			return fmt.Errorf("%s still counts as etcd's %s", name, role)
		}
		return nil
	})
}

func (e *env) wantUntouched(prefix string, names []string) {
	e.T.Helper()
	e.Settle()
	if now := e.Names(prefix); !slices.Equal(now, names) ||
		slices.ContainsFunc(e.Machines(prefix), func(m v1.Machine) bool { return m.DeletionTimestamp != nil }) {
		e.T.Fatalf("machines were %v and are %v, or are being deleted", names, now)
	}
}

func (e *env) try(stdin string, args ...string) (output string, code int) {
	return clitest.Run(e.T, stdin, append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace)...)
}

func (e *env) slipway(args ...string) string {
	e.T.Helper()
	output, code := e.try("", args...)
	if code != 0 {
		e.T.Fatalf("slipway %v: exit status %d: %s", args, code, output)
	}
	return output
}
