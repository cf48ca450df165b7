package machine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/metrics"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/settings"
)

// A driver's errors are tried again after a delay that doubles between these.
const (
	firstDelay   = time.Second
	longestDelay = 5 * time.Minute
)

// lookSoon is how soon the driver is asked again when its answer does not fit the Node.
const lookSoon = 2 * time.Second

// placementLabels are those that come from the driver.
var placementLabels = []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone, corev1.LabelInstanceTypeStable, v1.LabelInterruptible}

func inputsOf(request drivers.Machine) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", request.Config, request.Zone, request.Credential)))
}

// due reports whether the driver may be called. A change to what it is told ends any delay.
func (p *pass) due(inputs string) bool {
	if p.memo.inputs != inputs {
		p.memo.inputs, p.memo.next, p.memo.failures = inputs, time.Time{}, 0
	}
	left := p.memo.next.Sub(p.Clock.Now())
	if left > 0 {
		p.again(left)
	}
	return left <= 0
}

func (p *pass) rest(after time.Duration, reason, message string) {
	p.memo.next, p.memo.reason, p.memo.message = p.Clock.Now().Add(after), reason, p.secrets.Text(message)
	p.again(after)
}

// backOff follows a driver's error: after the delay that it names, or else after one that grows.
func (p *pass) backOff(what string, err error) {
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		p.rest(later.After, "Throttled", fmt.Sprintf("waiting to %s: %v", what, err))
		return
	}
	p.rest(min(firstDelay<<min(p.memo.failures, 20), longestDelay), v1.ReasonError, fmt.Sprintf("cannot %s: %v", what, err))
	p.memo.failures++
	p.Events.Event(p.machine, corev1.EventTypeWarning, "DriverError", p.memo.message)
}

// keepInstance looks, and then creates or updates.
func (p *pass) keepInstance(ctx context.Context, node nodeView) error {
	m := p.machine
	driver, request, err := p.driver(ctx)
	inputs, provisioned := inputsOf(request), m.Spec.ProviderID != ""
	if m.Status.FailureReason == v1.ReasonInvalidConfiguration {
		if p.memo.inputs == inputs || p.memo.inputs == "" && m.Status.ObservedGeneration == m.Generation {
			p.memo.inputs = inputs
			return nil
		}
		m.Status.FailureReason, m.Status.FailureMessage = "", ""
	}
	wasReady := conditions.True(m.Status.Conditions, v1.ConditionReady)
	if wiped := provisioned && len(m.Status.Addresses) == 0; p.memo.reason == "" && (wiped || wasReady && node.seen && !node.ready()) {
		p.memo.next = time.Time{}
	}
	// A stopped instance whose Node is Ready has only just been stopped, or has been started again.
	unsettled := conditions.True(m.Status.Conditions, v1.ConditionInstanceStopped) && node.ready()
	driverAnswers := p.memo.failures == 0 && p.memo.reason != "Throttled"
	if soon := p.Clock.Now().Add(lookSoon); unsettled && driverAnswers && p.memo.next.After(soon) {
		p.memo.next = soon
	}
	if restoring := machinegroup.Restoring(p.cluster); restoring != p.memo.restoring {
		p.memo.restoring, p.memo.next = restoring, time.Time{}
	}
	if !p.due(inputs) {
		return nil
	}
	if unsettled {
		p.again(lookSoon)
	}
	var instance drivers.Instance
	if p.memo.calm = nil; err == nil {
		instance, err = driver.Get(ctx, request)
	}
	what := "update the instance"
	change := func(call func(context.Context, drivers.Machine) (drivers.Instance, error)) (drivers.Instance, error) {
		metrics.DriverChanges.WithLabelValues(m.Spec.Driver).Inc()
		return call(ctx, request)
	}
	switch missing := errors.Is(err, drivers.ErrNotFound); {
	case missing && provisioned:
		p.reportMissing(node)
		return nil
	case missing:
		p.set(v1.ConditionInstanceExists, false, "NotCreated", "")
		what = "create the instance"
		request.KubernetesVersion, _ = release.NormalizeVersion(cmp.Or(p.cluster.Spec.Version, p.cluster.Status.Version, settings.KubernetesVersion.Get(p.Setting)))
		if instance, err = change(driver.Create); errors.Is(err, drivers.ErrAlreadyExists) {
			instance, err = change(driver.Update)
		}
	case err != nil && (provisioned || !errors.Is(err, drivers.ErrInvalidConfig)):
		p.backOff("look for the instance", err)
		p.setUnknown(v1.ConditionInstanceExists, p.memo.reason, p.memo.message)
		return nil
	case err == nil && (!instance.Progress.Done() || !provisioned || cmp.Or(p.memo.settled, inputs) != inputs):
		instance, err = change(driver.Update)
	}
	switch {
	case errors.Is(err, drivers.ErrInvalidConfig) && !provisioned:
		p.fail(v1.ReasonInvalidConfiguration, err.Error())
		return nil
	case err != nil:
		p.backOff(what, err)
		return nil
	}
	err = p.record(ctx, instance, inputs)
	if request.ProviderID, request.KubernetesVersion = m.Spec.ProviderID, ""; p.memo.settled == inputs {
		p.memo.calm = &calm{request, instance}
	}
	return err
}

// believesMissing believes the provider only if the Node can be seen and does not speak against it,
// or if a person has asked for a restore, since a cluster that has lost its control plane cannot be seen.
func (p *pass) believesMissing(node nodeView) bool {
	return !node.ready() && (node.seen || errors.Is(node.err, errNoAPI) || machinegroup.Restoring(p.cluster) && core(p.machine))
}

func (p *pass) reportMissing(node nodeView) {
	if !p.believesMissing(node) {
		doubt := "the cluster cannot be seen to confirm that"
		if node.ready() {
			doubt, p.machine.Status.FailureReason, p.machine.Status.FailureMessage = "its Node is Ready", "", ""
		}
		p.rest(lookEvery, "", "")
		p.setUnknown(v1.ConditionInstanceExists, "Unconfirmed", "the driver does not find the instance, but "+doubt)
		return
	}
	p.rest(lookEvery, v1.ReasonInstanceMissing, "")
	meta.RemoveStatusCondition(&p.machine.Status.Conditions, v1.ConditionInstanceStopped)
	p.set(v1.ConditionInstanceExists, false, v1.ReasonInstanceMissing, "the driver confirms that the instance is gone")
	p.fail(v1.ReasonInstanceMissing, "its instance is gone and is not made again; delete the Machine to have it replaced")
}

func (p *pass) record(ctx context.Context, instance drivers.Instance, inputs string) error {
	m := p.machine
	p.memo.failures = 0
	m.Status.InstanceState, m.Status.FailureReason, m.Status.FailureMessage = instance.State, "", ""
	p.set(v1.ConditionInstanceExists, true, "Found", "")
	p.recordStopped(instance.Stopped())
	if !instance.Progress.Done() {
		p.rest(cmp.Or(instance.Progress.RetryAfter, time.Second), "Instance", instance.Progress.String())
		return nil
	}
	if instance.ProviderID == "" || !slices.ContainsFunc(instance.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP }) {
		p.backOff("use the instance", errors.New("the driver reports no provider ID or no InternalIP"))
		return nil
	}
	labels := maps.Clone(m.Labels)
	for i, value := range []string{instance.Region, instance.Zone, instance.InstanceType, map[bool]string{true: "true"}[instance.Interruptible]} {
		if delete(labels, placementLabels[i]); value != "" && len(validation.IsValidLabelValue(value)) == 0 {
			labels[placementLabels[i]] = value
		}
	}
	if was := m.Spec.ProviderID; was != instance.ProviderID || !maps.Equal(labels, m.Labels) {
		m.Spec.ProviderID, m.Labels = instance.ProviderID, labels
		if err := p.Machines.Save(ctx, m); err != nil {
			if m.Spec.ProviderID = was; apierrors.IsConflict(err) {
				p.again(0)
				return nil
			}
			return err
		}
	}
	// The write has raised the generation that the condition is of.
	p.set(v1.ConditionInstanceExists, true, "Found", "")
	m.Status.Addresses, p.memo.settled = instance.Addresses, inputs
	p.rest(lookEvery, "", "")
	return nil
}
