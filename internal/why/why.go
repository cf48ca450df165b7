// Package why follows a cluster down through its pools, machines, nodes and processes to the root of its trouble.
package why

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/client"
	"slipway.dev/slipway/internal/conditions"
	"slipway.dev/slipway/internal/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// askedMachines bounds the agents that one report waits for.
	askedMachines = 16
	askTimeout    = 10 * time.Second
	logLines      = 10
)

// Cause is what is at the root.
type Cause struct {
	What      string       `json:"what"`
	Since     *metav1.Time `json:"since,omitempty"`
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
	// Process is set if a program is to blame.
	Process *v1.FailedProcess `json:"process,omitempty"`
	Advice  string            `json:"advice,omitempty"`
}

// Link is one step from the Cluster towards the cause.
type Link struct {
	Object string `json:"object"`
	State  string `json:"state"`
}

// Report explains the state of a cluster.
type Report struct {
	// Cause is nil if all is well.
	Cause *Cause   `json:"cause,omitempty"`
	Chain []Link   `json:"chain"`
	Plan  *v1.Plan `json:"plan,omitempty"`
}

// Parts are a Cluster and what belongs to it.
type Parts struct {
	Cluster       *v1.Cluster
	ControlPlanes []v1.ControlPlane
	Pools         []v1.MachineDeployment
	Machines      []v1.Machine
	Operations    []v1.Operation
}

// Read reads a cluster's parts.
func Read(ctx context.Context, c *client.Client, cluster *v1.Cluster) (Parts, error) {
	own := metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name}
	planes, planesErr := c.ControlPlanes(cluster.Namespace).List(ctx, own)
	pools, poolsErr := c.MachineDeployments(cluster.Namespace).List(ctx, own)
	machines, machinesErr := c.Machines(cluster.Namespace).List(ctx, own)
	operations, err := c.Operations(cluster.Namespace).List(ctx, own)
	if err = cmp.Or(planesErr, poolsErr, machinesErr, err); err != nil {
		return Parts{}, err
	}
	return Parts{cluster, planes.Items, pools.Items, machines.Items, operations.Items}, nil
}

// Agents reaches a machine's agent. Its error says why one cannot be asked from here.
type Agents func(*v1.Machine) (agentapi.Agent, error)

// Explain puts a spec that has failed first, then the machine that is worst off, and then whatever is waited for.
func Explain(ctx context.Context, parts Parts, agents Agents, secrets *redact.Set) Report {
	cluster, status := parts.Cluster, parts.Cluster.Status
	report := Report{Plan: status.Plan, Chain: []Link{{"cluster/" + cluster.Name, describe(string(status.Phase), status.Message)}}}
	if ready := conditions.True(status.Conditions, v1.ConditionReady); status.Phase == v1.ClusterFailed {
		report.Chain[0].State = map[bool]string{true: "Failed, and still serving", false: "Failed, and not healthy"}[ready]
	}
	var worst suspect
	// A Machine that is in no pool can be held while its cluster is Ready.
	deleting := slices.ContainsFunc(parts.Machines, func(m v1.Machine) bool { return m.DeletionTimestamp != nil })
	if status.Phase != v1.ClusterReady || deleting {
		worst = examine(ctx, parts, agents)
	}
	waiting := conditions.Get(status.Conditions, v1.ConditionWaiting)
	switch {
	case status.ObservedGeneration < cluster.Generation:
		report.Cause = &Cause{What: "no Slipway server has seen the latest spec", Advice: "see that the server runs: `slipway up` starts the embedded one"}
	case status.Phase == v1.ClusterPaused:
		report.Cause = &Cause{What: "the cluster is paused", Since: &waiting.LastTransitionTime, Advice: "unset spec.paused, or take off the annotation " + v1.AnnotationPaused}
	case status.Failure != nil && cluster.DeletionTimestamp == nil:
		report.Cause = failed(cluster)
		if p := status.Failure.Process; p != nil {
			report.Chain = append(report.Chain, Link{"machine/" + p.Machine, "the change failed here"}, Link{"process/" + p.Name, "it did not come up"})
		} else if worst.rank >= crashing {
			report.Cause.Process = worst.cause.Process
		}
		if worst.rank >= unreachable {
			report.Chain = append(report.Chain, worst.chain(parts)...)
		}
	case worst.rank >= held || worst.rank > well && (waiting.Reason == "Machines" || waiting.Reason == "Members" || waiting.Reason == "MachinesProvisioning" || status.Phase == v1.ClusterDegraded):
		report.Cause, report.Chain = &worst.cause, append(report.Chain, worst.chain(parts)...)
	case status.Phase != v1.ClusterReady:
		report.Cause = waits(parts, waiting)
	case status.Message != "":
		report.Cause = &Cause{What: status.Message}
	}
	for _, o := range parts.Operations {
		if !o.Status.Phase.Final() {
			report.Chain = append(report.Chain, Link{"operation/" + o.Name, describe(string(o.Status.Phase), o.Status.Message)})
		}
	}
	if cluster.Protected() && !cluster.Spec.DeletionProtection && !cluster.NeedsApproval() {
		report.Chain = append(report.Chain, Link{"cluster/" + cluster.Name, "deletionProtection holds until the spec that removes it is applied; to lift it sooner, set it to true again, and then to false in an edit of its own"})
	}
	report.mask(secrets)
	return report
}

func (r *Report) mask(secrets *redact.Set) {
	for i := range r.Chain {
		r.Chain[i].State = secrets.Text(r.Chain[i].State)
	}
	if r.Cause == nil {
		return
	}
	if r.Cause.What = secrets.Text(r.Cause.What); r.Cause.Process != nil {
		r.Cause.Process.Log = secrets.Whole(r.Cause.Process.Log)
	}
}

func describe(state, message string) string { return strings.Trim(state+": "+message, ": ") }

func failed(cluster *v1.Cluster) *Cause {
	f := cluster.Status.Failure
	cause := &Cause{What: f.Message, Since: f.Since, NextRetry: f.NextRetry, Process: f.Process.DeepCopy()}
	switch retry := "`slipway retry " + cluster.Name + "`"; {
	case f.Reason == v1.ReasonRestored:
	case f.Process != nil && f.NextRetry == nil:
		cause.Advice = "correct the spec or put the old one back; if the fault was elsewhere, " + retry + " tries the same spec again"
	case f.NextRetry == nil:
		cause.Advice = "correct the spec; `slipway plan` checks it first"
	default:
		cause.Advice = "remove the cause and run " + retry + ", or change the spec, which is tried at once"
	}
	return cause
}

func waits(parts Parts, waiting metav1.Condition) *Cause {
	status := parts.Cluster.Status
	cause := &Cause{What: cmp.Or(status.Message, string(status.Phase)), Since: &waiting.LastTransitionTime, Advice: "nothing yet; Slipway is at work, or goes on as soon as that is there"}
	switch {
	case status.Plan != nil && waiting.Reason == "Held":
		cause.Advice = "read the plan below; it starts once what it waits for has come"
	case status.Phase == v1.ClusterDegraded:
		cause.Since, cause.Advice = new(conditions.Get(status.Conditions, v1.ConditionReady).LastTransitionTime), "see that the Slipway server can reach the cluster; `slipway check "+parts.Cluster.Name+"` tries it from here"
	case waiting.Reason == v1.ReasonPoolCapacity:
		cause.Advice = "nothing, if the new machines are on their way; otherwise correct their pool, undo the edit, or run the command above"
	case waiting.Reason == "Configuration":
		cause.Advice = "create that Secret"
	case strings.HasSuffix(waiting.Reason, "Failed") || waiting.Reason == v1.ReasonError:
		cause.Advice = "remove the cause and run `slipway retry " + parts.Cluster.Name + "`"
	}
	return cause
}
