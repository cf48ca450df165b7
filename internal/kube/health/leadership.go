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

// A controller manager or a scheduler on standby is healthy whatever its flags, and Kubernetes has no call that makes one the leader.
// So an admission policy reserves the lease for one machine. A leader elsewhere can no longer renew it, and exits before the lease
// expires, as it would if it were cut off. There are never two leaders.

const (
	// reservationTime, which counts from the end of the handover, ends a reservation even if its policy is never deleted.
	reservationTime = time.Minute
	// policyDelay is how long API servers take to load a policy. They look once a second.
	policyDelay = 1500 * time.Millisecond
	// A handover takes as long as a lease lasts, up to a limit, and then a little for the lease to be taken.
	defaultLease, longestLease = 15 * time.Second, 3 * time.Minute
	takeoverTime               = 10 * time.Second
)

// lead has a machine's processes lead, as far as that can be done. The checks that follow show whether they work.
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

// leaseTimes returns how long a lease lasts and how long ago it was renewed. Both are zero if that is not known, or if nobody holds it.
func (p Prober) leaseTimes(ctx context.Context, name string) (duration, age time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := p.Kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return 0, 0
	}
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second, time.Since(lease.Spec.RenewTime.Time)
}

// unlessFailingOver makes a failure unknown while the candidates must wait out a lease that is longer than a probe allows for.
func (p Prober) unlessFailingOver(ctx context.Context, name string, finding Finding) Finding {
	if finding.Outcome != Failed {
		return finding
	}
	duration, age := p.leaseTimes(context.WithoutCancel(ctx), name)
	if duration > defaultLease && age > takeoverTime && age < duration+takeoverTime {
		return unknown("the lease of " + name + " has yet to pass to a new leader")
	}
	return finding
}

// reserve reports whether only the machine can now take or renew the leases.
func (p Prober) reserve(ctx context.Context, l Leadership, until time.Time) bool {
	// An API server's lease has its machine's host name. A name that is wrong would leave the cluster with no leader at all.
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
	// The admission plugin may be switched off.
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
	// An expression cannot read a clock, but every request to take or renew a lease has the time.
	allowed := fmt.Sprintf(`object.spec.?holderIdentity.orValue("") == "" || object.spec.holderIdentity.startsWith(%q) || timestamp(object.spec.renewTime) > timestamp(%q)`,
		l.holderPrefix(), until.UTC().Format(time.RFC3339))
	validation := admissionapply.Validation().WithExpression(allowed).WithMessage("Slipway is checking a change on machine " + l.Machine + ", which is to lead for now")
	return admissionapply.ValidatingAdmissionPolicy(objectName).WithLabels(map[string]string{Label: objectName}).
		WithSpec(admissionapply.ValidatingAdmissionPolicySpec().
			WithFailurePolicy(admissionv1.Ignore).
			WithMatchConstraints(admissionapply.MatchResources().WithNamespaceSelector(inNamespace).WithResourceRules(rule)).
			WithValidations(validation))
}

func (l Leadership) holderPrefix() string { return l.Hostname + "_" }

// handOver returns once no other machine holds a lease. One that the machine itself holds is released: its holder is
// mostly the process from before the restart, whose successor would else wait for it to expire. A holder that lives takes it again.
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
