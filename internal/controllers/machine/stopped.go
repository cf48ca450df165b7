package machine

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// recordStopped keeps the condition InstanceStopped. The time at which it turns False is when remediation's time-outs start again.
func (p *pass) recordStopped(stopped bool) {
	m := p.machine
	was := conditions.True(m.Status.Conditions, v1.ConditionInstanceStopped)
	if !stopped && !was {
		return
	}
	condition := metav1.Condition{
		Type: v1.ConditionInstanceStopped, Status: metav1.ConditionFalse, Reason: "Started",
		ObservedGeneration: m.Generation, LastTransitionTime: metav1.NewTime(p.Clock.Now()).Rfc3339Copy(),
	}
	if stopped {
		condition.Status, condition.Reason = metav1.ConditionTrue, "Stopped"
		condition.Message = fmt.Sprintf("its instance is stopped, and remediation leaves it alone; start it, or delete it with `slipway delete machine %s -n %s`", m.Name, m.Namespace)
	}
	if stopped && !was {
		p.Events.Event(m, corev1.EventTypeWarning, v1.ConditionInstanceStopped, condition.Message)
	}
	meta.SetStatusCondition(&m.Status.Conditions, condition)
}

// reportStopped makes a stopped instance the Ready condition's cause, and reports whether it is.
func (p *pass) reportStopped(node nodeView) bool {
	stopped := conditions.Get(p.machine.Status.Conditions, v1.ConditionInstanceStopped)
	if stopped.Status == metav1.ConditionTrue {
		p.set(v1.ConditionReady, false, v1.ConditionInstanceStopped, stopped.Message)
		return true
	}
	if node.ready() {
		meta.RemoveStatusCondition(&p.machine.Status.Conditions, v1.ConditionInstanceStopped)
	}
	return false
}
