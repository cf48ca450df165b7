package service

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinedeployment"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Revision is an entry in a pool's rollout history.
type Revision struct {
	Number int
	Set    v1.MachineSet
}

// Revisions returns a pool's history, oldest first.
func (gs Groups) Revisions(ctx context.Context, g Group) ([]Revision, error) {
	if !g.IsPool() {
		return nil, Refuse(ErrInvalid, "a control plane keeps no revisions; edit its Cluster")
	}
	ofCluster := metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + g.Object.GetLabels()[v1.LabelCluster]}
	sets, err := gs.caller.MachineSets(g.Object.GetNamespace()).List(ctx, ofCluster)
	if err != nil {
		return nil, err
	}
	var revisions []Revision
	for _, set := range sets.Items {
		if metav1.IsControlledBy(&set, g.Object) {
			revisions = append(revisions, Revision{Number: machinedeployment.Revision(&set), Set: set})
		}
	}
	slices.SortFunc(revisions, func(a, b Revision) int { return cmp.Compare(a.Number, b.Number) })
	return revisions, nil
}

// UndoTo proposes to roll a pool back to a revision. Revision 0 means the latest one that differs from the pool's template.
func (gs Groups) UndoTo(ctx context.Context, g Group, number int) (*Proposal, error) {
	revisions, err := gs.Revisions(ctx, g)
	if err != nil {
		return nil, err
	}
	namespace, name := g.Object.GetNamespace(), g.Object.GetName()
	pool, err := gs.caller.MachineDeployments(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, revision := range slices.Backward(revisions) {
		template := revision.Set.Spec.Template
		differs := machinegroup.Hash(template) != machinegroup.Hash(pool.Spec.Template)
		if revision.Number == number || number == 0 && differs {
			return gs.undo(ctx, g, template)
		}
	}
	return nil, Refuse(ErrNotFound, "%s has no such revision to go back to; see `%s`", g, remedy.Command(namespace, "rollout", "history", name))
}
