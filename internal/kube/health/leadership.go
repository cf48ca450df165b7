package health

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/utils/ptr"
)

// A standby controller manager or scheduler reports healthy whatever its flags are, and Kubernetes has no API to make it the leader.
// So an admission policy reserves the lease for one machine. A leader on another machine can no longer renew it, and exits before
// the lease expires, as it would in a network partition. There are never two leaders.

const (
	// reservationTime limits how long a reservation outlasts the handover, even if its policy is never deleted.
	reservationTime = time.Minute
	// policyDelay is how long API servers take to load a policy. They reload once a second.
	policyDelay = 1500 * time.Millisecond
	// A handover takes the lease duration, capped at longestLease, plus takeoverTime for the new leader to acquire the lease.
	defaultLease, longestLease = 15 * time.Second, 3 * time.Minute
	takeoverTime               = 10 * time.Second
)

// lead tries to make a machine's processes the leaders. The checks that follow show whether they work.
func (p Prober) lead(ctx context.Context, l Leadership) {
	timeout := defaultLease
	for _, name := range l.Leases {
		duration, _ := p.leaseTimes(ctx, name)
		timeout = max(timeout, min(duration, longestLease))
	}
	timeout += takeoverTime
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !l.Alone && !p.reserve(ctx, l, time.Now().Add(timeout+reservationTime)) {
		return
	}
	var leases sync.WaitGroup
	for _, name := range l.Leases {
		leases.Go(func() { p.handOver(ctx, l, name) })
	}
	leases.Wait()
}

// leaseTimes returns a lease's duration and the time since its last renewal. Both are zero if it is unreadable or has no holder.
func (p Prober) leaseTimes(ctx context.Context, name string) (duration, age time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := p.Kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return 0, 0
	}
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second, time.Since(lease.Spec.RenewTime.Time)
}

// unlessFailingOver turns a failure into Unknown while the standbys wait for a lease that lasts longer than a probe to expire.
func (p Prober) unlessFailingOver(ctx context.Context, name string, finding Finding) Finding {
	if finding.Outcome != Failed {
		return finding
	}
	duration, age := p.leaseTimes(context.WithoutCancel(ctx), name)
	if duration > defaultLease && age > takeoverTime && age < duration+takeoverTime {
		return unknown("the lease of " + name + " has not passed to a new leader yet")
	}
	return finding
}

// reserve reserves the leases for one machine, and reports whether the reservation is enforced.
func (p Prober) reserve(ctx context.Context, l Leadership, until time.Time) bool {
	// Verify the hostname against the API server's identity lease first. A wrong name would leave the cluster with no leader at all.
	identity := labels.Set{"apiserver.kubernetes.io/identity": "kube-apiserver", "kubernetes.io/hostname": l.Hostname}
	servers, err := p.Kube.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: identity.String()})
	if err != nil || len(servers.Items) == 0 {
		return false
	}
	admission := p.Kube.AdmissionregistrationV1()
	options := metav1.ApplyOptions{FieldManager: objectName, Force: true}
	binding := admissionapply.ValidatingAdmissionPolicyBinding(objectName).WithLabels(map[string]string{Label: objectName}).
		WithSpec(admissionapply.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(objectName).WithValidationActions(admissionv1.Deny))
	if _, err := admission.ValidatingAdmissionPolicies().Apply(ctx, reservation(l, until), options); err != nil {
		return false
	}
	if _, err := admission.ValidatingAdmissionPolicyBindings().Apply(ctx, binding, options); err != nil {
		return false
	}
	// Test the policy, because the admission plugin may be disabled.
	trying, cancel := context.WithTimeout(ctx, 3*policyDelay)
	defer cancel()
	loaded := time.After(policyDelay)
	enforced := await(trying, func() (Finding, error) { return p.tryAsOutsider(trying, l.Leases[0]) })
	select {
	case <-loaded:
	case <-ctx.Done():
	}
	return enforced.Outcome == Passed
}

// tryAsOutsider passes if a dry run shows that another machine is denied the lease.
func (p Prober) tryAsOutsider(ctx context.Context, name string) (Finding, error) {
	leases := p.Kube.CoordinationV1().Leases(namespace)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Finding{}, err
	}
	lease.Spec.HolderIdentity = new(objectName)
	lease.Spec.RenewTime = new(metav1.NowMicro())
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	if refused(err) {
		return passed(), nil
	}
	return failed("the lease is not reserved"), err
}

func reservation(l Leadership, until time.Time) *admissionapply.ValidatingAdmissionPolicyApplyConfiguration {
	rule := admissionapply.NamedRuleWithOperations().WithAPIGroups(coordinationv1.GroupName).WithAPIVersions("v1").
		WithResources("leases").WithResourceNames(l.Leases...).WithOperations(admissionv1.Update)
	inNamespace := metaapply.LabelSelector().WithMatchLabels(map[string]string{"kubernetes.io/metadata.name": namespace})
	// CEL cannot read a clock, but every request to acquire or renew a lease carries the current time.
	allowed := fmt.Sprintf(`object.spec.?holderIdentity.orValue("") == "" || `+
		`object.spec.holderIdentity.startsWith(%q) || timestamp(object.spec.renewTime) > timestamp(%q)`,
		l.holderPrefix(), until.UTC().Format(time.RFC3339))
	message := "Slipway is checking a change on machine " + l.Machine + ", which must be the leader for now"
	validation := admissionapply.Validation().WithExpression(allowed).WithMessage(message)
	return admissionapply.ValidatingAdmissionPolicy(objectName).WithLabels(map[string]string{Label: objectName}).
		WithSpec(admissionapply.ValidatingAdmissionPolicySpec().
			WithFailurePolicy(admissionv1.Ignore).
			WithMatchConstraints(admissionapply.MatchResources().WithNamespaceSelector(inNamespace).WithResourceRules(rule)).
			WithValidations(validation))
}

func (l Leadership) holderPrefix() string { return l.Hostname + "_" }

// handOver returns once no other machine holds a lease. If the machine itself holds it, the lease is released: the holder is usually
// the process from before the restart, whose successor would have to wait for it to expire. A live holder just reacquires it.
func (p Prober) handOver(ctx context.Context, l Leadership, name string) {
	leases := p.Kube.CoordinationV1().Leases(namespace)
	sawOther := false
	await(ctx, func() (Finding, error) {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return Finding{}, err
		}
		holder := ptr.Deref(lease.Spec.HolderIdentity, "")
		switch {
		case holder == "":
			return passed(), nil
		case !l.Alone && !strings.HasPrefix(holder, l.holderPrefix()):
			sawOther = true
			return failed("another machine leads"), nil
		case sawOther:
			return passed(), nil
		}
		lease.Spec.HolderIdentity = new("")
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		return passed(), err
	})
}

func (p Prober) endReservation(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	admission := p.Kube.AdmissionregistrationV1()
	logFailure(admission.ValidatingAdmissionPolicyBindings().Delete(ctx, objectName, metav1.DeleteOptions{}))
	logFailure(admission.ValidatingAdmissionPolicies().Delete(ctx, objectName, metav1.DeleteOptions{}))
}
