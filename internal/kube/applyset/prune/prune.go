// Package prune deletes the objects that have left a cluster's add-ons. It keeps
// those that hold data and those that Slipway did not create, and says why.
package prune

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

// Client is what pruning needs of a cluster.
type Client interface {
	workload.Inspector
	Apply(ctx context.Context, object *unstructured.Unstructured) error
	Delete(ctx context.Context, object workload.ObjectRef) error
}

// Candidate is an object that is no longer wanted.
type Candidate struct {
	Ref workload.ObjectRef
	// Retained says why it stays. It is deleted if this is empty.
	Retained string
}

// RetainContainers keeps each Namespace and CRD whose deletion would delete an object that is wanted or retained.
func RetainContainers(candidates []Candidate, wanted []workload.ObjectRef) {
	staying := slices.Clone(wanted)
	for _, candidate := range candidates {
		if candidate.Retained != "" {
			staying = append(staying, candidate.Ref)
		}
	}
	for i, candidate := range candidates {
		if candidate.Retained != "" || ByKind(candidate.Ref) == "" {
			continue
		}
		inside := slices.IndexFunc(staying, func(other workload.ObjectRef) bool { return contains(candidate.Ref, other) })
		if inside >= 0 {
			candidates[i].Retained = "deleting it would delete " + staying[inside].String()
		}
	}
}

// Run deletes the candidates in order, and returns those that stay. The live object can be a reason
// to keep a candidate but never a reason to delete one, so Run deletes no more than a plan has shown.
func Run(ctx context.Context, client Client, candidates []Candidate, wanted []workload.ObjectRef) (retained []Candidate, err error) {
	existing, err := Inspect(ctx, client, candidates, wanted, func(live *unstructured.Unstructured) string {
		if CreatedBySlipway(live) {
			return ""
		}
		return reasonExisting
	})
	if err != nil {
		return nil, err
	}
	for _, candidate := range existing {
		if candidate.Retained != "" {
			retained = append(retained, candidate)
			continue
		}
		if err := client.Delete(ctx, candidate.Ref); err != nil {
			return nil, fmt.Errorf("delete %s, which has left the add-ons: %w", candidate.Ref, err)
		}
	}
	return retained, nil
}

// Inspect returns the candidates that exist, with the reasons to keep them that only the cluster knows.
// foreign says why a live object is not the caller's to delete, or returns "".
func Inspect(
	ctx context.Context, client workload.Inspector, candidates []Candidate, wanted []workload.ObjectRef, foreign func(*unstructured.Unstructured) string,
) (existing []Candidate, err error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	claimOwners, err := client.ClaimOwners(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the owners of PersistentVolumeClaims before pruning: %w", err)
	}
	for _, candidate := range candidates {
		live, err := client.Get(ctx, candidate.Ref)
		if err != nil {
			return nil, fmt.Errorf("read %s, which has left the add-ons: %w", candidate.Ref, err)
		}
		if live == nil {
			continue
		}
		candidate.Retained = cmp.Or(candidate.Retained, foreign(live), byLiveObject(live, claimOwners))
		existing = append(existing, candidate)
	}
	RetainContainers(existing, wanted)
	return existing, nil
}
