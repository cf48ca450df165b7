package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/kube/client"
)

const parallelRestores = 16

// Restorer restores a backup into a management cluster.
type Restorer struct {
	To *client.Client
	// Patience is how long the server may report problems before a cluster is left paused.
	Patience time.Duration
	// Force has a cluster managed whatever those problems are.
	Force    bool
	Progress Progress
}

// Outcome is what a restore has done.
type Outcome struct {
	// Restored and Present list namespace/name: the clusters that are now managed, and those that were already.
	Restored, Present []string
	// Kept names the other resources that the management cluster had with other content, and still has.
	Kept []string
}

// restore is the restore of one cluster.
type restore struct {
	side
	holding holding
	// request is that of a copy which an earlier restore has left.
	request *handover.Request
}

func fromBackup(r *handover.Request) bool { return r.Peer == "" }

// Restore creates what the management cluster lacks. It writes nothing if any cluster is in conflict. A cluster whose
// nodes are unreachable, or have changed since the backup, stays paused and is named in the error.
func (r Restorer) Restore(ctx context.Context, b *Backup) (outcome Outcome, err error) {
	p, err := open(r.To)
	if err != nil {
		return outcome, err
	}
	if _, err := p.revision(ctx, b.Revision); err != nil {
		return outcome, err
	}
	present, err := p.read(ctx, "")
	if err != nil {
		return outcome, err
	}
	due, err := r.sort(ctx, p, b, present, &outcome)
	if err != nil {
		return Outcome{}, fmt.Errorf("nothing was restored:\n%w", err)
	}
	err = r.Progress.Run("Restoring settings, drivers, Hosts and Secrets", func() (err error) {
		outcome.Kept, err = p.restoreShared(ctx, b, present)
		return err
	})
	if err != nil || len(due) == 0 {
		return outcome, err
	}
	failures := make([]error, len(due))
	err = r.Progress.Run("Restoring the clusters, and checking their nodes", func() error {
		var group errgroup.Group
		group.SetLimit(parallelRestores)
		for i, one := range due {
			group.Go(func() error {
				if err := r.restore(ctx, b.ID, one); err != nil {
					failures[i] = fmt.Errorf("cluster %s/%s: %w", one.namespace, one.name, err)
				}
				return nil
			})
		}
		return errors.Join(group.Wait(), errors.Join(failures...))
	})
	for i, one := range due {
		if failures[i] == nil {
			outcome.Restored = append(outcome.Restored, one.namespace+"/"+one.name)
		}
	}
	return outcome, err
}

// sort returns the clusters to restore, and notes those that the management cluster manages already.
func (r Restorer) sort(ctx context.Context, p plane, b *Backup, present []object, outcome *Outcome) (due []restore, problems error) {
	for _, cluster := range b.Clusters() {
		one := restore{side: side{p, cluster.GetNamespace(), cluster.GetName(), r.Progress}}
		theirs, request, lookErr := one.look(ctx)
		h, err := holdingOf(b.Objects, cluster)
		if err := errors.Join(lookErr, err); err != nil {
			return nil, err
		}
		var stale holding
		one.holding = h
		one.request = request
		switch {
		case theirs == nil:
		case request != nil && fromBackup(request):
			if stale, err = holdingOf(present, theirs); err != nil {
				return nil, err
			}
		case idOf(theirs) == idOf(cluster):
			outcome.Present = append(outcome.Present, one.namespace+"/"+one.name)
			continue
		default:
			problems = errors.Join(problems, fmt.Errorf("the management cluster has another %s", describe(cluster)))
			continue
		}
		due = append(due, one)
		problems = errors.Join(problems, conflicts(h, present, stale))
	}
	return due, problems
}

// restoreShared restores all that is no cluster's own. An existing object stays, unless it is only a placeholder.
func (p plane) restoreShared(ctx context.Context, b *Backup, present []object) (kept []string, err error) {
	clusters, spaces, byName := map[string]bool{}, map[string]bool{}, map[string]object{}
	for _, cluster := range b.Clusters() {
		clusters[cluster.GetNamespace()+"/"+cluster.GetName()] = true
	}
	for _, o := range present {
		byName[describe(o)] = o
	}
	hostsJoined := slices.ContainsFunc(present, isHostKey)
	for _, o := range b.Objects {
		if !spaces[o.GetNamespace()] {
			spaces[o.GetNamespace()] = true
			if err := p.ensureNamespace(ctx, o.GetNamespace()); err != nil {
				return nil, err
			}
		}
		// A Machine without its Cluster would be one that is on its way to being destroyed.
		if o.GetKind() == kindCluster || clusters[o.GetNamespace()+"/"+ownerOf(o)] || text(o, "spec", "clusterName") != "" {
			continue
		}
		// The server may create a Setting, or its gateway's keys, at any moment.
		if byName[describe(o)] == nil {
			if err := p.create(ctx, []object{o}, func(object) {}); err != nil {
				return nil, err
			}
		}
		switch replaced, err := p.replacePlaceholder(ctx, o, hostsJoined); {
		case err != nil:
			return nil, fmt.Errorf("restore %s: %w", describe(o), err)
		case !replaced:
			kept = append(kept, describe(o))
		}
	}
	return kept, nil
}

// replacePlaceholder gives a Setting with no value, or gateway keys that no host trusts yet, the backup's content. It reports whether the two agree.
func (p plane) replacePlaceholder(ctx context.Context, o object, hostsJoined bool) (agree bool, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		theirs, err := p.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
		agree = true
		switch {
		case err != nil || alike(o, theirs), o.GetKind() == "Setting" && text(o, "spec", "value") == "":
			return err
		case o.GetKind() == "Setting" && text(theirs, "spec", "value") == "":
			theirs.Object["spec"] = o.Object["spec"]
		case text(theirs, "type") == gateway.KeysType && !hostsJoined:
			theirs.Object["data"] = o.Object["data"]
		default:
			agree = false
			return nil
		}
		_, err = p.of(o).Update(ctx, theirs, metav1.UpdateOptions{})
		return err
	})
	return agree, err
}

// restore keeps the copy of the same backup, so that what a person has corrected in it stays.
func (r Restorer) restore(ctx context.Context, id string, one restore) (err error) {
	request := one.request
	if request != nil && request.Step == handover.Take {
		return one.awaitEnd(ctx)
	}
	if request == nil || request.ID != id || request.Step != handover.Arrive {
		if err := one.discard(ctx, fromBackup); err != nil {
			return err
		}
		request = &handover.Request{FormatVersion: handover.FormatVersion, Step: handover.Copy, ID: id, Round: rand.Text()}
		if err := one.arrive(ctx, one.holding, request, func(object) {}); err != nil {
			return err
		}
	}
	if request, err = one.advance(ctx, request, handover.Arrive); err != nil {
		return err
	}
	patience := r.Patience
	if r.Force {
		patience = 0
	}
	request, err = one.agree(ctx, request, patience)
	refused, isRefusal := errors.AsType[refusal](err)
	if err != nil && !isRefusal {
		return err
	}
	reasons, err := one.reasonsToPause(ctx)
	if err != nil {
		return err
	}
	refused.problems = append(refused.problems, reasons...)
	if err := one.copyStatus(ctx, one.holding.all()); err != nil {
		return err
	}
	if len(refused.problems) > 0 && !r.Force {
		return fmt.Errorf("%w:\n%w", ErrHeld, refused)
	}
	// The pause holds these deletions back until the cluster is taken.
	for _, machine := range one.leaving() {
		if err := one.of(machine).Delete(ctx, machine.GetName(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete %s again: %w", describe(machine), err)
		}
	}
	if err := one.dropNote(ctx, driverargs.Ref(one.holding.cluster)); err != nil {
		return err
	}
	return one.take(ctx, request)
}

// reasonsToPause returns the reasons to leave a cluster paused that its nodes do not show.
func (one restore) reasonsToPause(ctx context.Context) (problems []string, err error) {
	cluster := one.holding.cluster
	if was, _ := handover.RequestOf(cluster); was != nil && !fromBackup(was) {
		problems = append(problems, "it was being moved when the backup was taken, so another management cluster may manage it")
	}
	if cluster.GetDeletionTimestamp() != nil {
		problems = append(problems, "it was being deleted when the backup was taken")
	}
	for _, machine := range one.leaving() {
		problems = append(problems, "machine "+machine.GetName()+" was being deleted when the backup was taken, and managing the cluster would finish that")
	}
	moved, err := one.hasNote(ctx, driverargs.Ref(cluster))
	if moved {
		problems = append(problems, "it has been moved away from this management cluster, so another may manage it")
	}
	return problems, err
}

// leaving returns the Machines that were being deleted from a cluster that was to stay.
func (one restore) leaving() []object {
	if one.holding.cluster.GetDeletionTimestamp() != nil {
		return nil
	}
	return slices.DeleteFunc(ofKind(one.holding.own, kindMachine), func(o object) bool { return o.GetDeletionTimestamp() == nil })
}

// ErrHeld means that a cluster has been restored and is not managed yet.
var ErrHeld = errors.New("it stays paused")

// Abort deletes the resources of the backup's clusters that a restore has left paused, and touches no node.
func (r Restorer) Abort(ctx context.Context, b *Backup) error {
	p, err := open(r.To)
	for _, cluster := range b.Clusters() {
		if err == nil {
			err = side{p, cluster.GetNamespace(), cluster.GetName(), r.Progress}.discard(ctx, fromBackup)
		}
	}
	return err
}
