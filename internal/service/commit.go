package service

import (
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/kube/client"
)

// maxReplans bounds how often a change is planned again because others keep editing its resources.
const maxReplans = 5

// errStale means that a resource has been edited since it was read for a plan or a question.
var errStale = errors.New("stale")

// PlanChangedError refuses a change whose plan is no longer the one that was confirmed.
type PlanChangedError struct {
	// Plan is what the change would do now.
	Plan Plan
}

func (PlanChangedError) Error() string {
	return "the plan has changed since it was confirmed; review the new one"
}

// Is makes it an ErrConflict.
func (PlanChangedError) Is(target error) bool { return target == ErrConflict }

// Result is what a commit has done.
type Result struct {
	// Plan is the plan that was accepted.
	Plan Plan
	// Before and Stored have each resource that was written, as it was, or nil, and as it is now.
	Before, Stored []*unstructured.Unstructured
}

// Commit makes the change if its plan is not refused, and accept returns nil for it. Each resource is written only if it is
// still as it was planned from. If someone has edited one, the change is planned again and accept is asked again.
// With an error, the result has what was written before it.
func (p *Proposal) Commit(ctx context.Context, accept func(Plan) error) (result Result, err error) {
	for attempt := 1; ; attempt++ {
		if result.Plan, err = p.Review(ctx); err != nil {
			return result, err
		}
		if err := accept(result.Plan); err != nil {
			return result, err
		}
		result.Before, result.Stored = nil, nil
		err = p.store(ctx, &result)
		if !errors.Is(err, errStale) || attempt == maxReplans {
			return result, err
		}
		if p, err = p.Again(ctx); err != nil {
			return result, err
		}
	}
}

func (p *Proposal) store(ctx context.Context, result *Result) error {
	// The first is checked as it is written. Checking the others now keeps a change from being half applied.
	for _, edit := range p.Edits[min(1, len(p.Edits)):] {
		if _, err := reread(ctx, p.by.caller, edit.After, edit.Before); err != nil {
			return err
		}
	}
	for i, edit := range p.Edits {
		var stored *unstructured.Unstructured
		// The write is conditional on the resourceVersion, and is repeated if only the status has moved.
		err := retryOnConflict(func() error {
			current, err := reread(ctx, p.by.caller, edit.After, edit.Before)
			if err == nil {
				stored, err = p.writes[i](ctx, current)
			}
			return err
		})
		if err != nil {
			return err
		}
		result.Before = append(result.Before, edit.Before)
		result.Stored = append(result.Stored, stored)
	}
	return nil
}

func retryOnConflict(try func() error) error {
	backoff := retry.DefaultRetry
	backoff.Steps, backoff.Factor = 12, 1.5
	return retry.RetryOnConflict(backoff, try)
}

// Unchanged returns an ErrConflict if an object has been edited, replaced or deleted since it was read.
func (r Resources) Unchanged(ctx context.Context, seen *unstructured.Unstructured) error {
	_, err := reread(ctx, r.caller, seen, seen)
	return err
}

// reread returns the current version of the named resource, provided that it is as it was seen. Nil stands for one that does not exist.
func reread(ctx context.Context, from *client.Client, named, seen *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	current, err := resourceOf(from, named).Get(ctx, named.GetName(), metav1.GetOptions{})
	// A user who may create a resource and not read it can only create it, which fails if it exists.
	absent := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && seen == nil
	switch {
	case absent && seen == nil:
		return nil, nil
	case err != nil && !absent:
		return nil, err
	case absent || seen == nil || edited(seen, current):
		return nil, staleError(named)
	}
	return current, nil
}

func staleError(object *unstructured.Unstructured) error {
	return Refuse(refusal{errStale, ErrConflict}, "%s/%s has been changed by someone else in the meantime", strings.ToLower(object.GetKind()), object.GetName())
}

func edited(seen, current *unstructured.Unstructured) bool {
	// Secrets and ConfigMaps have no generation, and no status that moves.
	if mayBeWriteOnly(seen) {
		return seen.GetResourceVersion() != current.GetResourceVersion()
	}
	return Tag(seen) != Tag(current)
}
