// Package machine is the Machine controller. It makes a Machine's instance,
// follows its Node, and takes both away in order.
package machine

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/metrics"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// lookEvery is how often the driver is asked about an instance that has given no cause.
const lookEvery = 30 * time.Second

var phaseSeconds = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "slipway_machine_phase_seconds",
	Help:    "How long after its creation a Machine reached a phase.",
	Buckets: prometheus.ExponentialBuckets(1, 2, 13),
}, []string{"driver", "phase"})

type controller struct {
	machinegroup.Env
	drains    *drainer
	protector *protector
	registrar *registrar
	// memos maps namespace/name to a *memo.
	memos sync.Map
}

// memo spaces the calls to a Machine's driver, which every change to the Machine would else bring.
type memo struct {
	uid types.UID
	// inputs identifies what the driver was last asked with, and settled what it last finished with.
	inputs, settled string
	next            time.Time
	failures        int
	restoring       bool
	// reason and message are what the last call left to report.
	reason, message string
	// calm is set while the Machine is Ready.
	calm *calm
}

// calm is the last question to a Ready Machine's driver, with its answer.
type calm struct {
	request  drivers.Machine
	instance drivers.Instance
}

// Register adds the controller, and those that drain Nodes and admit kubelets for it.
func Register(env machinegroup.Env) {
	c := &controller{Env: env}
	c.drains, c.protector, c.registrar = newDrainer(c), newProtector(env), newRegistrar(c)
	env.Machines.Handle(lifecycle.Handlers[*v1.Machine]{
		Prepare: env.Enrol,
		Glance:  c.glance,
		Change:  c.handler((*pass).change),
		Remove:  c.handler((*pass).remove),
		Gone: func(namespace, name string) {
			c.memos.Delete(namespace + "/" + name)
			c.drains.forget(namespace, name)
			c.protector.forget(namespace, name)
			c.ForgetVersions(namespace, name)
		},
	})
	machinegroup.FollowCluster(env, env.Machines, func(before, after *v1.Cluster) bool { return before.Status.APIEndpoint != after.Status.APIEndpoint })
	env.Clusters.Watch(func(before, after *v1.Cluster) {
		if before != nil && after != nil && !reflect.DeepEqual(before.Status.Members, after.Status.Members) {
			for _, member := range slices.Concat(before.Status.Members, after.Status.Members) {
				env.Machines.Enqueue(after.Namespace, member.Name)
			}
		}
	})
	env.Workloads.WatchNodes(func(cluster drivers.Ref, node string) {
		if node != "" {
			env.Machines.Enqueue(cluster.Namespace, node)
			return
		}
		for _, m := range env.Machines.InCluster(cluster.Namespace, cluster.Name) {
			env.Machines.Enqueue(m.Namespace, m.Name)
		}
	})
	using := env.Machines.Index("secret", func(m *v1.Machine) []string {
		return []string{m.Spec.CredentialSecret, v1.KubeconfigSecretName(m.Spec.ClusterName)}
	})
	env.Secrets.Watch(func(namespace, name string) {
		for _, m := range using(namespace, name) {
			env.Machines.Enqueue(namespace, m.Name)
		}
	})
}

// pass is one run of a handler over one Machine.
type pass struct {
	*controller
	machine *v1.Machine
	// cluster is nil if the Machine has none.
	cluster *v1.Cluster
	memo    *memo
	secrets redact.Set
	result  lifecycle.Result
}

func (c *controller) handler(run func(*pass, context.Context) error) func(context.Context, *v1.Machine) (lifecycle.Result, error) {
	return func(ctx context.Context, m *v1.Machine) (lifecycle.Result, error) {
		key := m.Namespace + "/" + m.Name
		found, ok := c.memos.Load(key)
		if !ok || found.(*memo).uid != m.UID {
			found = &memo{uid: m.UID}
			c.memos.Store(key, found)
		}
		p, was := &pass{controller: c, machine: m, memo: found.(*memo)}, m.Status.Phase
		err := p.secrets.Error(run(p, ctx))
		m.Status.ObservedGeneration = m.Generation
		if m.Status.Phase = phase(m); m.Status.Phase != was {
			p.announce(was)
		}
		if err != nil || m.DeletionTimestamp != nil || p.memo.reason != "" || !conditions.True(m.Status.Conditions, v1.ConditionReady) || p.cluster == nil {
			p.memo.calm = nil
		}
		return p.result, err
	}
}

// glance asks the driver alone. All else that a pass looks at is watched.
func (c *controller) glance(ctx context.Context, m *v1.Machine) time.Duration {
	found, _ := c.memos.Load(m.Namespace + "/" + m.Name)
	last, ok := found.(*memo)
	driver, err := c.Drivers.MachineDriver(m.Spec.Driver)
	if !ok || last.uid != m.UID || last.calm == nil || err != nil {
		return 0
	}
	if instance, err := driver.Get(ctx, last.calm.request); err != nil || !reflect.DeepEqual(instance, last.calm.instance) {
		last.next = time.Time{}
		return 0
	}
	last.next = c.Clock.Now().Add(lookEvery)
	return lookEvery
}

func phase(m *v1.Machine) v1.MachinePhase {
	switch {
	case m.DeletionTimestamp != nil:
		return v1.MachineDeleting
	case m.Status.FailureReason != "":
		return v1.MachineFailed
	case m.Status.NodeRef != nil:
		return v1.MachineRunning
	case m.Spec.ProviderID != "":
		return v1.MachineProvisioned
	}
	return v1.MachineProvisioning
}

func (p *pass) announce(was v1.MachinePhase) {
	m, kind, message := p.machine, corev1.EventTypeNormal, "the machine is "+string(p.machine.Status.Phase)
	if m.Status.Phase == v1.MachineFailed {
		kind, message = corev1.EventTypeWarning, m.Status.FailureMessage
	}
	p.Events.Event(m, kind, string(m.Status.Phase), message)
	logrus.WithField("machine", m.Namespace+"/"+m.Name).Info(message)
	// A status that is being rebuilt reaches nothing anew.
	if was != "" || m.Status.Phase != v1.MachineRunning {
		phaseSeconds.WithLabelValues(m.Spec.Driver, string(m.Status.Phase)).Observe(time.Since(m.CreationTimestamp.Time).Seconds())
	}
}

func (p *pass) set(kind string, holds bool, reason, message string) {
	conditions.Set(&p.machine.Status.Conditions, p.machine.Generation, kind, holds, reason, p.secrets.Text(message))
}

func (p *pass) setUnknown(kind, reason, message string) {
	conditions.SetUnknown(&p.machine.Status.Conditions, p.machine.Generation, kind, reason, p.secrets.Text(message))
}

// step reports that the Machine is at one of its four steps: cluster, instance, Node, Ready.
func (p *pass) step(number int, reason, message string) {
	p.set(v1.ConditionReady, false, reason, fmt.Sprintf("%d of 4: %s", number, message))
}

func (p *pass) again(after time.Duration) {
	p.result.After = machinegroup.Soonest(p.result.After, max(after, time.Millisecond))
}

func (p *pass) fail(reason, message string) {
	p.machine.Status.FailureReason, p.machine.Status.FailureMessage = reason, p.secrets.Text(message)
	p.set(v1.ConditionReady, false, reason, message)
}

func (p *pass) change(ctx context.Context) error {
	m := p.machine
	if m.Annotations[v1.AnnotationRetry] != "" {
		// The old error leaves the status before the annotation goes, so that nobody takes it for the new outcome.
		if p.again(0); conditions.Get(m.Status.Conditions, v1.ConditionReady).Reason == v1.ReasonError {
			p.memo.next, p.memo.failures = time.Time{}, 0
			p.step(2, "Retrying", "trying again")
			return nil
		}
		delete(m.Annotations, v1.AnnotationRetry)
		if err := p.Machines.Save(ctx, m); err != nil {
			return err
		}
	}
	cluster, reason, message := p.Hold(m, m.Spec.ClusterName)
	if reason == "" && m.Annotations[v1.AnnotationClusterID] != cluster.Annotations[v1.AnnotationID] {
		reason, message = "OtherCluster", "it was made for an earlier Cluster of that name; delete it"
	}
	provisioned := m.Spec.ProviderID != ""
	if reason != "" {
		if !provisioned || reason == "OtherCluster" {
			p.step(1, reason, message)
		}
		return nil
	}
	p.cluster = cluster
	if _, err := p.Drivers.MachineDriver(m.Spec.Driver); err != nil && !provisioned {
		p.step(1, "Driver", "waiting for its driver: "+err.Error())
		return nil
	}
	problems := validation.Machine(m, p.Drivers)
	if len(problems) > 0 && !provisioned {
		p.fail(v1.ReasonInvalidConfiguration, validation.Text(problems))
		return nil
	}
	if message := p.AwaitInfrastructure(cluster, m.Spec.Driver); message != "" && !provisioned {
		p.step(1, "Infrastructure", message)
		return nil
	}
	node := p.lookAtNode(ctx)
	if err := p.keepInstance(ctx, node); err != nil {
		return err
	}
	p.summarize(node)
	p.reportLocalData(ctx, node)
	if len(problems) > 0 {
		p.Events.Event(m, corev1.EventTypeWarning, v1.ReasonInvalidConfiguration, validation.Text(problems))
		return nil
	}
	return p.keepNode(ctx, node)
}

// driver returns the Machine's driver and what it is told.
func (p *pass) driver(ctx context.Context) (drivers.MachineDriver, drivers.Machine, error) {
	m := p.machine
	driver, err := p.Drivers.MachineDriver(m.Spec.Driver)
	if err != nil {
		return nil, drivers.Machine{}, err
	}
	credential, err := driverargs.Credential(ctx, p.Secrets, driver.Info(), m.Namespace, m.Spec.CredentialSecret)
	p.secrets.AddData(credential)
	if errors.Is(err, lifecycle.ErrNoSecret) {
		err = fmt.Errorf("its credential: %w", err)
	}
	return driver, driverargs.Machine(m, credential), err
}

// memberMessage is what the engine has to say of the Machine.
func (p *pass) memberMessage() (message string, failed bool) {
	if p.cluster != nil {
		for _, member := range p.cluster.Status.Members {
			if member.Name == p.machine.Name {
				return member.Message, member.NextRetry != nil
			}
		}
	}
	return "", false
}

func (p *pass) abandoned() bool {
	return policy.Marked(p.machine, v1.AnnotationAbandon) || p.cluster != nil && p.cluster.DeletionTimestamp != nil && policy.Marked(p.cluster, v1.AnnotationAbandon)
}

func core(m *v1.Machine) bool {
	return m.Spec.HasRole(v1.RoleEtcd) || m.Spec.HasRole(v1.RoleControlPlane)
}
