package machinegroup

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Reasons of a group's Ready condition when remediation cannot replace unhealthy machines and a person must act.
const (
	// ReasonRemediationStopped means that too many machines are unhealthy, or that too many replacements have failed.
	ReasonRemediationStopped = "RemediationStopped"
	// ReasonOnlyMemberUnhealthy means that the machine to replace is etcd's only member.
	ReasonOnlyMemberUnhealthy = "OnlyMemberUnhealthy"
)

// annotationRetries keeps the backoff of failed replacements across restarts.
const annotationRetries = "slipway.dev/failed-replacements"

// stoppedRecheckInterval is how soon the driver is asked again about an instance that may be stopped.
const stoppedRecheckInterval = 30 * time.Second

type retries struct {
	rollout.Retries
	// Template is the Hash of the template that the failed machines used. A new template resets the backoff.
	Template string `json:"template"`
}

// Remediator decides which unhealthy machines of one pool or control plane to replace.
type Remediator struct {
	Env
	Cluster  *v1.Cluster
	Owner    *metav1.ObjectMeta
	Check    *v1.HealthCheck
	Template v1.MachineTemplate
	// DuringRestore allows remediation during a restore. Set it only if the machines' health does not depend on the API server.
	DuringRestore bool
}

func (h Remediator) retries() rollout.Retries {
	var stored retries
	if json.Unmarshal([]byte(h.Owner.Annotations[annotationRetries]), &stored) != nil || stored.Template != Hash(h.Template) {
		return rollout.Retries{}
	}
	return stored.Retries
}

// Judge decides which machines to replace.
func (h Remediator) Judge(ctx context.Context, machines []rollout.Machine) rollout.Verdict {
	var check v1.HealthCheck
	if h.Check != nil {
		check = *h.Check
	}
	driver, err := h.Drivers.MachineDriver(h.Template.Spec.Driver)
	enabled := err == nil && !driver.Info().OwnHosts
	if check.Enabled != nil {
		enabled = *check.Enabled
	}
	provisioned := conditions.Get(h.Cluster.Status.Conditions, v1.ConditionProvisioned)
	switch {
	case !enabled || provisioned.Status != metav1.ConditionTrue:
		return rollout.Verdict{}
	case Restoring(h.Cluster) && !h.DuringRestore:
		return rollout.Verdict{Held: "remediation is suspended during a restore"}
	case h.Cluster.NetworkPlugin() == v1.NetworkNone && (h.Cluster.Status.Nodes == nil || h.Cluster.Status.Nodes.Ready == 0):
		return rollout.Verdict{Held: "no machine is replaced until the cluster has a network plugin"}
	}
	machines = slices.Clone(machines)
	for i, m := range machines {
		machines[i].Paused = m.Paused || MemberStatus(h.Cluster, m.Name).Restarting
	}
	verdict := rollout.Judge(rollout.Health{
		Check: check, Machines: machines, JoinableSince: provisioned.LastTransitionTime.Time, Retries: h.retries(), Now: h.Clock.Now(),
	})
	verdict.Replace = slices.DeleteFunc(verdict.Replace, func(victim rollout.Replacement) bool {
		if victim.Missing || !h.mayBeStopped(ctx, victim.Name) {
			return false
		}
		verdict.Held = victim.Name + " is not replaced, since its instance may only be stopped"
		verdict.Recheck = Soonest(verdict.Recheck, stoppedRecheckInterval)
		return true
	})
	return verdict
}

// mayBeStopped asks the driver, because the Machine's status may predate the stop. It returns true if the driver cannot tell.
func (h Remediator) mayBeStopped(ctx context.Context, name string) bool {
	m, ok := h.Machines.Get(h.Cluster.Namespace, name)
	if !ok || m.Spec.ProviderID == "" {
		return false
	}
	driver, err := h.Drivers.MachineDriver(m.Spec.Driver)
	if err != nil {
		return true
	}
	credential, err := driverargs.Credential(ctx, h.Secrets, driver.Info(), m.Namespace, m.Spec.CredentialSecret)
	if err != nil {
		return true
	}
	instance, err := driver.Get(ctx, driverargs.Machine(m, credential))
	return instance.Stopped() || err != nil && !errors.Is(err, drivers.ErrNotFound)
}

// Record updates the owner's count of failed replacements, and reports whether the owner must be saved.
// Call it before deleting the replaced machines.
func (h Remediator) Record(machines []rollout.Machine, replaced []rollout.Replacement) (changed bool) {
	if slices.ContainsFunc(replaced, func(r rollout.Replacement) bool { return !r.Joined }) {
		text, _ := json.Marshal(retries{rollout.Retries{Count: h.retries().Count + 1, Last: h.Clock.Now().UTC()}, Hash(h.Template)})
		metav1.SetMetaDataAnnotation(h.Owner, annotationRetries, string(text))
		return true
	}
	_, recorded := h.Owner.Annotations[annotationRetries]
	since := h.retries().Last.Unix()
	if !recorded || !slices.ContainsFunc(machines, func(m rollout.Machine) bool { return m.Ready && m.Created.Unix() >= since }) {
		return false
	}
	delete(h.Owner.Annotations, annotationRetries)
	return true
}
