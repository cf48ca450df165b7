package service

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/native"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Plan is all that is known of a change before it is made.
type Plan struct {
	ID          string           `json:"id,omitempty" doc:"Identifies this plan. Send it as the parameter plan to make the change only if the plan is the same."`
	Changes     []preview.Change `json:"changes"`
	Disruptive  bool             `json:"disruptive"`
	Destructive bool             `json:"destructive,omitempty" doc:"It deletes or replaces something, cannot be undone, or may do so for all that is known."`
	Takeovers   []Takeover       `json:"takeovers,omitempty"`
	// Notes say what the plan leaves out.
	Notes []string `json:"notes,omitempty"`
	// Problem is set if a change can be stored although its actions cannot be worked out.
	Problem string `json:"problem,omitempty"`
}

// Matches returns a PlanChangedError unless this is the plan with that ID.
func (p Plan) Matches(id string) error {
	if p.ID != id {
		return PlanChangedError{Plan: p}
	}
	return nil
}

// Held says what the change would wait for once it is stored, or is empty.
func (p Plan) Held() string {
	for _, change := range p.Changes {
		if change.Plan != nil && change.Plan.Held != "" {
			return change.Plan.Held
		}
	}
	return ""
}

// Plan works out the change's actions. A spec that would be refused is an ErrInvalid.
// A spec that would wait for something has no actions yet, and the plan says so in its Problem.
func (p *Proposal) Plan(ctx context.Context) (Plan, error) {
	p.IncludeCharts()
	changes, err := p.changes(ctx)
	if err != nil {
		return Plan{}, err
	}
	plan, err := p.judge(ctx, changes)
	for _, change := range changes {
		if err == nil && change.Err != nil && !change.Waits() {
			err = fmt.Errorf("%s: %w", change, change.Err)
		}
	}
	return plan, err
}

// Review is Plan for a change that is about to be made, and fails only for a spec that is refused.
// Where the actions cannot be worked out, it has the fields alone and assumes the worst.
func (p *Proposal) Review(ctx context.Context) (Plan, error) {
	if p.reviewed != nil {
		return *p.reviewed, nil
	}
	changes, err := p.changes(ctx)
	if ctx.Err() != nil {
		return Plan{}, context.Cause(ctx)
	}
	if err != nil {
		changes = preview.Outline(p.Edits, err)
	}
	plan, err := p.judge(ctx, changes)
	if err == nil {
		p.reviewed = &plan
	}
	return plan, err
}

func (p *Proposal) changes(ctx context.Context) ([]preview.Change, error) {
	from := p.by.caller
	for _, edit := range p.Edits {
		// What has no namespace has no machines, and so is only compared.
		if namespace := edit.After.GetNamespace(); namespace != "" {
			var err error
			if from, err = p.by.access.clientFor(ctx, RightPlan, namespace, clusterName(edit.After)); err != nil {
				return nil, err
			}
		}
	}
	return preview.Changes(ctx, from, p.Edits, func(cluster *v1.Cluster) bool { return p.withCharts && p.mayEdit(ctx, cluster) })
}

// IncludeCharts has the plan show what the charts that change would do. That downloads them and asks their clusters, so it is
// only for a plan that someone reads. It does not change the plan's ID.
func (p *Proposal) IncludeCharts() { p.withCharts = true }

// mayEdit reports whether the caller could store a Cluster, and so could have the server hand its Secrets to any chart.
func (p *Proposal) mayEdit(ctx context.Context, cluster *v1.Cluster) bool {
	verbs := []string{"patch", "update"}
	if slices.ContainsFunc(p.Edits, func(edit preview.Edit) bool {
		return edit.Before == nil && edit.After.GetKind() == "Cluster" && edit.After.GetNamespace() == cluster.Namespace && edit.After.GetName() == cluster.Name
	}) {
		verbs = []string{"create"}
	}
	return slices.ContainsFunc(verbs, func(verb string) bool {
		// A check that fails grants nothing.
		allowed, _ := p.by.access.May(ctx, On(verb, "clusters"), cluster.Namespace, cluster.Name)
		return allowed
	})
}

// judge summarizes the changes as a Plan, or returns all their validation errors.
func (p *Proposal) judge(ctx context.Context, changes []preview.Change) (Plan, error) {
	plan := Plan{Changes: append([]preview.Change{}, changes...), Takeovers: p.Takeovers(), Notes: p.notes}
	var refusals error
	var problems []string
	var unknownRisk, destroys bool
	for _, change := range changes {
		edit := p.editOf(change)
		if change.Err == nil {
			destroys = destroys || change.Destructive() && !p.onlyGrows(ctx, edit)
			continue
		}
		refusals = errors.Join(refusals, p.refusalOf(change, edit))
		problems = append(problems, fmt.Sprintf("%s: %s", change, change.Err))
		harmless := startsEmpty(change, edit) || p.onlyGrows(ctx, edit)
		unknownRisk = unknownRisk || !harmless
	}
	if refusals != nil {
		return Plan{}, refusal{ErrInvalid, refusals}
	}
	plan.Problem = strings.Join(problems, "; ")
	plan.Disruptive = unknownRisk || preview.Disruptive(changes)
	// Storing what is stored already starts nothing, whatever is under way.
	editsSomething := slices.ContainsFunc(changes, func(c preview.Change) bool { return c.New || len(c.Fields) > 0 })
	plan.Destructive = editsSomething && (unknownRisk || destroys)
	plan.ID = p.identify(plan)
	return plan, nil
}

// editOf returns the zero Edit for a cluster that only a changed Secret or ConfigMap reaches.
func (p *Proposal) editOf(change preview.Change) preview.Edit {
	for _, edit := range p.Edits {
		if change.Describes(edit.After) {
			return edit
		}
	}
	return preview.Edit{}
}

// identify hashes what a person is shown, and so nothing secret. An edit that leaves all of that as it is keeps the ID.
func (p *Proposal) identify(plan Plan) string {
	sum := sha256.New()
	for _, change := range plan.Changes {
		_, _ = fmt.Fprintf(sum, "%q %q %t %t %q\n", change.Namespace, change, change.New, change.Err != nil, change.Fields)
		if before := p.editOf(change).Before; before != nil {
			_, _ = fmt.Fprintln(sum, before.GetUID())
		}
		if change.Plan != nil {
			_, _ = fmt.Fprintf(sum, "%t %#v\n", change.Plan.Held != "", change.Plan.Actions)
		}
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
}

// refusalOf returns why a change that has no plan must not be stored, placed in its file if it has one, or nil.
func (p *Proposal) refusalOf(change preview.Change, edit preview.Edit) error {
	fault, found := fixedField(edit)
	invalid, hasFields := errors.AsType[validation.Error](change.Err)
	switch {
	case hasFields && change.Kind == "Cluster":
		fault = FieldError{invalid.Problems[0].Field, change.Err.Error()}
	case change.Refused() && found:
		fault.Cause = change.Err.Error()
	case change.Refused():
		fault = FieldError{"spec", change.Err.Error()}
	case !found:
		return nil
	}
	fault.Cause = strings.TrimPrefix(fault.Cause, fault.Field+": ")
	for _, d := range p.documents {
		if change.Describes(d.Object) {
			return d.Problem(fault.Field, fault.Cause)
		}
	}
	return fmt.Errorf("%s: %w", change, fault)
}

// fixedField finds an edit that a native cluster can never take, from the Cluster alone. It refuses such an edit even when there is
// no plan, as when the spec also waits for a Secret or the caller may not read the cluster's state.
func fixedField(edit preview.Edit) (fault FieldError, found bool) {
	was, now := AsCluster(edit.Before), AsCluster(edit.After)
	if was == nil || now == nil || was.Status.Driver != native.Name || !policy.Initialized(was) {
		return fault, false
	}
	runs, runsErr := version.ParseSemantic(was.Status.Version)
	wanted, wantedErr := version.ParseSemantic(now.Spec.Version)
	// Otherwise the stored spec may be the faulty one, which this edit corrects.
	applied := was.Status.Phase == v1.ClusterReady && was.Status.ObservedGeneration == was.Generation
	const fixed = "it cannot change once the cluster exists; put it back, or create a new cluster"
	switch {
	case applied && !equality.Semantic.DeepEqual(was.Spec.Network, now.Spec.Network):
		return FieldError{"spec.network", fixed}, true
	case applied && was.Spec.CloudProvider != now.Spec.CloudProvider:
		return FieldError{"spec.cloudProvider", fixed}, true
	case runsErr == nil && wantedErr == nil && wanted.LessThan(runs):
		return FieldError{"spec.version", fmt.Sprintf("%s is older than %s, which runs; Kubernetes has no downgrade", now.Spec.Version, was.Status.Version)}, true
	}
	return fault, false
}

// startsEmpty is true of a resource that has nothing to lose: a new one, or a Cluster that still waits for its first machines.
func startsEmpty(change preview.Change, edit preview.Edit) bool {
	if change.New {
		return true
	}
	was := AsCluster(edit.Before)
	return was != nil && was.Status.AppliedSpecHash == "" && !policy.Initialized(was) && (was.Status.Phase == "" || was.Status.Phase == v1.ClusterPending)
}

// AsCluster returns nil for nil, and for any other kind.
func AsCluster(object *unstructured.Unstructured) *v1.Cluster {
	return as[v1.Cluster]("Cluster", object)
}

func as[T v1.Cluster | v1.Machine](kind string, object *unstructured.Unstructured) *T {
	if object == nil || object.GetKind() != kind {
		return nil
	}
	typed := new(T)
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed) != nil {
		return nil
	}
	return typed
}
