package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"slipway.dev/slipway/internal/preview"
	"slipway.dev/slipway/pkg/drivers"
)

// Proposal is a change that the management cluster has accepted in a dry run.
type Proposal struct {
	Edits []preview.Edit
	// Commit makes the change, and returns each resource that it has stored, in the order of Edits.
	Commit func(context.Context) ([]*unstructured.Unstructured, error)

	service *Service
	notes   []string
}

// write stores one resource, or tries that if it is given metav1.DryRunAll.
type write func(ctx context.Context, dryRun ...string) (preview.Edit, error)

func (s *Service) propose(ctx context.Context, w write) (*Proposal, error) {
	edit, err := w(ctx, metav1.DryRunAll)
	if err != nil {
		return nil, err
	}
	return &Proposal{service: s, Edits: []preview.Edit{edit}, Commit: func(ctx context.Context) ([]*unstructured.Unstructured, error) {
		edit, err := w(ctx)
		if err != nil {
			return nil, err
		}
		return []*unstructured.Unstructured{edit.After}, nil
	}}, nil
}

// Plan is all that is known of a change before it is made.
type Plan struct {
	Changes    []preview.Change `json:"changes"`
	Disruptive bool             `json:"disruptive"`
	Takeovers  []Takeover       `json:"takeovers,omitempty"`
	// Notes say what the plan leaves out.
	Notes []string `json:"notes,omitempty"`
	// Problem is set if a change can be stored although its actions cannot be worked out.
	Problem string `json:"problem,omitempty"`
}

// Plan works out what the change brings about.
func (p *Proposal) Plan(ctx context.Context) (Plan, error) {
	from := p.service.Caller
	for _, edit := range p.Edits {
		// What has no namespace has no machines, and so is only compared.
		if namespace := edit.After.GetNamespace(); namespace != "" {
			var err error
			if from, err = p.service.borrow(ctx, RightPlan, namespace, clusterName(edit.After)); err != nil {
				return Plan{}, err
			}
		}
	}
	changes, err := preview.Changes(ctx, from, p.Edits)
	if errors.Is(err, drivers.ErrInvalidConfig) {
		err = refusal{ErrInvalid, err}
	}
	return Plan{Changes: append([]preview.Change{}, changes...), Disruptive: preview.Disruptive(changes), Takeovers: p.Takeovers(), Notes: p.notes}, err
}

// Outline stands in for a plan that has failed: the fields alone, and the assumption of the worst.
func (p *Proposal) Outline(problem error) Plan {
	plan := Plan{Disruptive: true, Takeovers: p.Takeovers(), Problem: problem.Error()}
	for _, e := range p.Edits {
		plan.Changes = append(plan.Changes, preview.Change{
			Kind: e.After.GetKind(), Namespace: e.After.GetNamespace(), Name: e.After.GetName(), New: e.Before == nil, Fields: preview.Diff(e.Before, e.After),
		})
	}
	return plan
}

// clusterName is empty for anything but a Cluster, whose plan then takes the right for the whole namespace.
func clusterName(object *unstructured.Unstructured) string {
	if object.GetKind() == "Cluster" {
		return object.GetName()
	}
	return ""
}

// Takeover is a change to fields that another field manager has set, and may well set back.
type Takeover struct {
	// Object is kind/name.
	Object  string   `json:"object"`
	Manager string   `json:"manager"`
	Fields  []string `json:"fields"`
}

func (t Takeover) String() string {
	const listed = 5
	fields := strings.Join(t.Fields[:min(len(t.Fields), listed)], ", ")
	if len(t.Fields) > listed {
		fields += fmt.Sprintf(" and %d more", len(t.Fields)-listed)
	}
	return fmt.Sprintf("%s: %s manages %s, and may undo this change; make it at the source too", t.Object, t.Manager, fields)
}

// Takeovers lists what other managers lose by the change, as the management cluster's own books have it.
func (p *Proposal) Takeovers() (all []Takeover) {
	for _, edit := range p.Edits {
		if edit.Before == nil {
			continue
		}
		kept := owned(edit.After)
		for manager, fields := range owned(edit.Before) {
			// Slipway's front ends are one author, and its server keeps no field against a person.
			if manager == p.service.Manager || strings.HasPrefix(manager, "slipway") {
				continue
			}
			t := Takeover{Object: strings.ToLower(edit.After.GetKind()) + "/" + edit.After.GetName(), Manager: manager}
			fields.Difference(cmp.Or(kept[manager], fieldpath.NewSet())).Leaves().Iterate(func(path fieldpath.Path) { t.Fields = append(t.Fields, pathText(path)) })
			if slices.Sort(t.Fields); len(t.Fields) > 0 {
				all = append(all, t)
			}
		}
	}
	slices.SortFunc(all, func(a, b Takeover) int {
		return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Manager, b.Manager))
	})
	return all
}

func owned(object *unstructured.Unstructured) map[string]*fieldpath.Set {
	sets := map[string]*fieldpath.Set{}
	for _, entry := range object.GetManagedFields() {
		set := fieldpath.NewSet()
		if entry.Subresource != "status" && entry.FieldsV1 != nil && set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			sets[entry.Manager] = set.Union(cmp.Or(sets[entry.Manager], fieldpath.NewSet()))
		}
	}
	return sets
}

// pathText writes a path as a plan does.
func pathText(path fieldpath.Path) (text string) {
	for _, step := range path {
		if step.Key != nil && len(*step.Key) == 1 && (*step.Key)[0].Value.IsString() {
			text += "[" + (*step.Key)[0].Value.AsString() + "]"
		} else {
			text += step.String()
		}
	}
	return strings.TrimPrefix(text, ".")
}
