package transfer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/drivers/handover"
)

// ErrCopyRemains means that a move has been undone in the source alone.
var ErrCopyRemains = errors.New("the target may keep a paused copy, which the same command removes once it answers")

// Abort undoes a move that was interrupted before the cluster was released.
func (mover Mover) Abort(ctx context.Context, namespace, name string) error {
	m, err := mover.begin(ctx, namespace, name)
	silent, alone := errors.AsType[silentTarget](err)
	switch {
	case err != nil && !alone:
		return err
	case m.cluster == nil:
		return fmt.Errorf("there is no cluster %s in namespace %s; if it has moved, move it back", name, namespace)
	case m.request != nil && m.request.Step == handover.Left:
		return fmt.Errorf("cluster %s has been released to the target; finish the move, and move it back", name)
	case m.request != nil:
		err = m.rollBack(ctx, alone)
	case !alone:
		return m.discardLeftover(ctx)
	default:
		err = nil
	}
	if err == nil && alone {
		return fmt.Errorf("%w: %w", ErrCopyRemains, silent)
	}
	return err
}

func (m *move) rollBack(ctx context.Context, alone bool) error {
	return m.Progress.Run("Rolling back the move of "+m.from.name, func() error { return m.undo(ctx, alone) })
}

// undo can do without the target, since a copy is told to Take only after the source has Left.
func (m *move) undo(ctx context.Context, alone bool) (err error) {
	if m.request, err = m.from.advance(ctx, m.request, handover.Recall); err != nil {
		return err
	}
	if !alone {
		if err := m.to.discard(ctx, m.ours); err != nil {
			return err
		}
	}
	if _, err := m.from.advance(ctx, m.request, handover.Stay); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("the move is undone, and the cluster is paused until a server runs"))
	defer cancel()
	return m.from.awaitEnd(ctx)
}

// discardLeftover deletes the copy of a move that was undone without the target.
func (m *move) discardLeftover(ctx context.Context) error {
	if m.arrival == nil || m.arrival.Peer != m.fromID || !m.arrival.OnCopy() {
		return nil
	}
	// The copy may be that of a move which has begun since the source was read.
	if cluster, request, err := m.from.look(ctx); cluster == nil || request != nil || err != nil {
		return errors.Join(errOvertaken, err)
	}
	return m.to.discard(ctx, func(r *handover.Request) bool { return r.ID == m.arrival.ID })
}
