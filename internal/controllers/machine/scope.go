package machine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// scope holds what all steps of one reconcile of one Machine share.
type scope struct {
	*controller
	machine *v1.Machine
	// cluster is nil if the Machine has none.
	cluster *v1.Cluster
	calls   *driverState
	secrets redact.Set
	result  lifecycle.Result
}

func (s *scope) setCondition(kind string, holds bool, reason, message string) {
	conditions.Set(&s.machine.Status.Conditions, s.machine.Generation, kind, holds, reason, s.secrets.Text(message))
}

func (s *scope) setUnknown(kind, reason, message string) {
	conditions.SetUnknown(&s.machine.Status.Conditions, s.machine.Generation, kind, reason, s.secrets.Text(message))
}

// setProgress reports which of its four steps the Machine is at: cluster, instance, Node or Ready.
func (s *scope) setProgress(number int, reason, message string) {
	s.setCondition(v1.ConditionReady, false, reason, fmt.Sprintf("%d of 4: %s", number, message))
}

func (s *scope) requeueAfter(after time.Duration) {
	s.result.After = machinegroup.Soonest(s.result.After, max(after, time.Millisecond))
}

func (s *scope) fail(reason, message string) {
	s.machine.Status.FailureReason, s.machine.Status.FailureMessage = reason, s.secrets.Text(message)
	s.setCondition(v1.ConditionReady, false, reason, message)
}

// recordPhase emits an event, a log line and a metric for a new phase.
func (s *scope) recordPhase(was v1.MachinePhase) {
	m := s.machine
	kind, message := corev1.EventTypeNormal, "the machine is "+string(m.Status.Phase)
	if m.Status.Phase == v1.MachineFailed {
		kind, message = corev1.EventTypeWarning, m.Status.FailureMessage
	}
	s.Events.Event(m, kind, string(m.Status.Phase), message)
	logrus.WithField("machine", m.Namespace+"/"+m.Name).Info(message)
	// A Machine whose status was wiped goes straight to Running, which says nothing about how long provisioning took.
	if was != "" || m.Status.Phase != v1.MachineRunning {
		phaseSeconds.WithLabelValues(m.Spec.Driver, string(m.Status.Phase)).Observe(time.Since(m.CreationTimestamp.Time).Seconds())
	}
}

// driver returns the Machine's driver and the request to pass to it.
func (s *scope) driver(ctx context.Context) (drivers.MachineDriver, drivers.Machine, error) {
	m := s.machine
	driver, err := s.Drivers.MachineDriver(m.Spec.Driver)
	if err != nil {
		return nil, drivers.Machine{}, err
	}
	credential, err := driverargs.Credential(ctx, s.Secrets, driver.Info(), m.Namespace, m.Spec.CredentialSecret)
	s.secrets.AddData(credential)
	if errors.Is(err, lifecycle.ErrNoSecret) {
		err = fmt.Errorf("its credential: %w", err)
	}
	return driver, driverargs.Machine(m, credential), err
}

// memberMessage returns the engine's message about the Machine, and whether the engine is backing off after a failure.
func (s *scope) memberMessage() (message string, failed bool) {
	if s.cluster != nil {
		for _, member := range s.cluster.Status.Members {
			if member.Name == s.machine.Name {
				return member.Message, member.NextRetry != nil
			}
		}
	}
	return "", false
}

func (s *scope) abandoned() bool {
	return policy.Marked(s.machine, v1.AnnotationAbandon) ||
		s.cluster != nil && s.cluster.DeletionTimestamp != nil && policy.Marked(s.cluster, v1.AnnotationAbandon)
}

// inputsOf hashes the parts of a request that the user can change.
func inputsOf(request drivers.Machine) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", request.Config, request.Zone, request.Credential)))
}

// driverCallDue reports whether the driver may be called now. A change to its inputs resets the backoff.
func (s *scope) driverCallDue(inputs string) bool {
	if s.calls.inputs != inputs {
		s.calls.inputs = inputs
		s.calls.next, s.calls.failures = time.Time{}, 0
	}
	left := s.calls.next.Sub(s.Clock.Now())
	if left > 0 {
		s.requeueAfter(left)
	}
	return left <= 0
}

// delayDriverCall schedules the next driver call, and stores what to report until then.
func (s *scope) delayDriverCall(after time.Duration, reason, message string) {
	s.calls.next = s.Clock.Now().Add(after)
	s.calls.reason, s.calls.message = reason, s.secrets.Text(message)
	s.requeueAfter(after)
}

// backOff schedules a retry after a driver error, with the delay that the driver asked for or else with exponential backoff.
func (s *scope) backOff(what string, err error) {
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		s.delayDriverCall(later.After, "Throttled", fmt.Sprintf("waiting to %s: %v", what, err))
		return
	}
	s.delayDriverCall(min(minBackoff<<min(s.calls.failures, 20), maxBackoff), v1.ReasonError, fmt.Sprintf("cannot %s: %v", what, err))
	s.calls.failures++
	s.Events.Event(s.machine, corev1.EventTypeWarning, "DriverError", s.calls.message)
}

// believesMissing reports whether to trust a driver that cannot find the instance. That takes a reachable cluster in which
// the Node is not Ready. A requested restore is the exception, because a cluster that has lost its control plane is unreachable.
func (s *scope) believesMissing(node nodeView) bool {
	return !node.ready() && (node.reachable || errors.Is(node.err, errNoAPI) || machinegroup.Restoring(s.cluster) && runsControlPlaneOrEtcd(s.machine))
}

func (s *scope) getNode(ctx context.Context) (view nodeView) {
	if view.client, view.err = s.workload(ctx, s.cluster); view.err == nil {
		view.node, view.err = view.client.Node(ctx, s.machine.Name)
	}
	view.reachable = view.err == nil
	return view
}
