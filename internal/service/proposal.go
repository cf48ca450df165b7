package service

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/preview"
)

// Proposal is a change that the management cluster has accepted in a dry run.
type Proposal struct {
	Edits []preview.Edit
	// Again proposes the same change of the resources as they are by now.
	Again func(context.Context) (*Proposal, error)

	by proposer
	// writes has one for each of the Edits.
	writes []write
	// documents are the files that the change comes from, if any.
	documents  []*manifest.Document
	notes      []string
	reviewed   *Plan
	withCharts bool
}

// proposer makes Proposals.
type proposer struct {
	writer
	// access decides with whose permissions a proposal is planned.
	access Access
}

// propose reads a resource that exists, and tries a write on it.
func (p proposer) propose(ctx context.Context, kind, namespace, name string, w write) (*Proposal, error) {
	var edit preview.Edit
	err := retryOnConflict(func() (err error) {
		if edit.Before, err = Resource(p.caller, kind, namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
			edit.After, err = w(ctx, edit.Before, metav1.DryRunAll)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	again := func(ctx context.Context) (*Proposal, error) { return p.propose(ctx, kind, namespace, name, w) }
	return &Proposal{by: p, Edits: []preview.Edit{edit}, writes: []write{w}, Again: again}, nil
}

// add makes another proposal's edits follow this one's.
func (p *Proposal) add(other *Proposal) {
	p.Edits = append(p.Edits, other.Edits...)
	p.writes = append(p.writes, other.writes...)
}

// clusterName is empty for anything but a Cluster, whose plan then needs the permission for the whole namespace.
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

// Takeovers lists what other managers lose by the change, according to managedFields.
func (p *Proposal) Takeovers() (all []Takeover) {
	for _, edit := range p.Edits {
		if edit.Before == nil {
			continue
		}
		kept := owned(edit.After)
		for manager, fields := range owned(edit.Before) {
			// Slipway's front ends count as one manager, and its server never reverts a user's change.
			if manager == p.by.manager || strings.HasPrefix(manager, "slipway") {
				continue
			}
			t := Takeover{Object: strings.ToLower(edit.After.GetKind()) + "/" + edit.After.GetName(), Manager: manager}
			fields.Difference(cmp.Or(kept[manager], fieldpath.NewSet())).Leaves().Iterate(func(path fieldpath.Path) { t.Fields = append(t.Fields, pathText(path)) })
			slices.Sort(t.Fields)
			if len(t.Fields) > 0 {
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
