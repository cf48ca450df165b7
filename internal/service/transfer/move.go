package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
)

// secretTypeMoved is the type of the Secret that records a move in the source. It holds nothing secret.
const secretTypeMoved = "slipway.dev/moved"

// Mover moves clusters from one management cluster to another.
type Mover struct {
	From, To *client.Client
	// Drivers tells which machines live on the server's own host.
	Drivers *drivers.Registry
	// Patience is how long a server may report problems before the move is undone.
	Patience time.Duration
	Progress Progress
}

// move is the move of one cluster.
type move struct {
	Mover
	from, to     side
	fromID, toID string
	// cluster and request are the source's, and copied and arrival the target's. Each may be nil.
	cluster, copied  object
	request, arrival *handover.Request
	gateway          *tunnel.Gateway
}

func (m *move) ours(r *handover.Request) bool {
	return m.request != nil && r.ID == m.request.ID && r.Peer == m.fromID && r.OnCopy()
}

// Move moves a cluster, or resumes an interrupted move. If a server refuses, the cluster stays where it was.
func (mover Mover) Move(ctx context.Context, namespace, name string) error {
	m, err := mover.begin(ctx, namespace, name)
	if err == nil {
		err = m.check(ctx)
	}
	if err != nil || m.cluster == nil {
		return err
	}
	if m.request == nil || m.request.Step != handover.Left {
		if err := m.prepare(ctx); errors.As(err, &refusal{}) {
			if undoErr := m.rollBack(ctx, false); undoErr != nil {
				return errors.Join(err, undoErr)
			}
			return fmt.Errorf("cluster %s stays where it was:\n%w", name, err)
		} else if err != nil {
			return err
		}
	}
	return m.Progress.Run("Releasing "+name+" to the target", func() error { return m.release(ctx) })
}

// prepare runs the steps that can be undone. It ends with the write that releases the cluster to the target.
func (m *move) prepare(ctx context.Context) error {
	var h holding
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"Pausing %s", func() error { return m.pause(ctx) }},
		{"Copying %s", func() (err error) { h, err = m.copy(ctx); return err }},
		{"Checking that the target reaches %s", func() (err error) { m.arrival, err = m.to.agree(ctx, m.arrival, m.Patience); return err }},
		{"Verifying the copy of %s", func() error { return m.commit(ctx, h) }},
	} {
		if err := m.Progress.Run(fmt.Sprintf(step.name, m.from.name), step.run); err != nil {
			return err
		}
	}
	return nil
}

func (m *move) pause(ctx context.Context) (err error) {
	next := handover.Request{Step: handover.Leave, ID: rand.Text(), Peer: m.toID, Gateway: m.gateway}
	if m.request != nil {
		next.ID = m.request.ID
	}
	if m.request, err = m.from.put(ctx, m.request, next, nil); err == nil {
		m.request, err = m.from.agree(ctx, m.request, m.Patience)
	}
	return err
}

// copy starts from scratch, since the cluster may have been edited since an earlier attempt.
func (m *move) copy(ctx context.Context) (holding, error) {
	h, _, err := m.from.holding(ctx, m.from.namespace, m.from.name)
	if err != nil {
		return h, err
	}
	// The server may have begun something between the check and the pause.
	if err := m.movable(h); err != nil {
		return h, refusal{[]string{err.Error()}}
	}
	if err := errors.Join(m.to.discard(ctx, m.ours), m.to.ensureNamespace(ctx, m.to.namespace)); err != nil {
		return h, err
	}
	m.arrival = &handover.Request{
		FormatVersion: handover.FormatVersion,
		Step:          handover.Copy,
		ID:            m.request.ID,
		Peer:          m.fromID,
		Round:         rand.Text(),
		Gateway:       m.gateway,
	}
	err = m.to.arrive(ctx, h, m.arrival, func(o object) {
		if ownerOf(o) != m.to.name {
			annotate(o, annotationCopiedBy, m.request.ID)
		}
	})
	if err == nil {
		m.arrival, err = m.to.advance(ctx, m.arrival, handover.Arrive)
	}
	return h, err
}

// arrive makes the copy of a cluster, paused by a request.
func (s side) arrive(ctx context.Context, h holding, request *handover.Request, mark func(object)) error {
	err := s.create(ctx, []object{h.cluster}, func(o object) { annotate(o, handover.AnnotationRequest, handover.Text(*request)) })
	if err != nil {
		return err
	}
	// Nothing may be added to a Cluster that someone else has created in the meantime.
	if _, present, err := s.look(ctx); err != nil || present == nil || present.Round != request.Round {
		return errors.Join(errOvertaken, err)
	}
	err = s.create(ctx, h.all(), func(o object) {
		if o.GetKind() == kindCluster {
			annotate(o, handover.AnnotationRequest, handover.Text(*request))
		} else {
			mark(o)
		}
	})
	if err != nil {
		return err
	}
	return s.copyStatus(ctx, h.own)
}

func (m *move) commit(ctx context.Context, h holding) error {
	// The target's controllers may have overwritten the first copy of a status. By now they are paused.
	if err := m.to.copyStatus(ctx, h.all()); err != nil {
		return err
	}
	original, _, fromErr := m.from.holding(ctx, m.from.namespace, m.from.name)
	copied, _, toErr := m.to.holding(ctx, m.to.namespace, m.to.name)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	if original.cluster == nil || copied.cluster == nil {
		return errOvertaken
	}
	if err := errors.Join(m.movable(original), verify(original, copied)); err != nil {
		return refusal{[]string{err.Error()}}
	}
	next := *m.request
	next.Step = handover.Left
	left, err := m.from.put(ctx, m.request, next, func(cluster object) error {
		if cluster.GetGeneration() != h.cluster.GetGeneration() {
			return refusal{[]string{"it was edited or deleted during the move"}}
		}
		return nil
	})
	if err == nil {
		m.request = left
	}
	return err
}

// release has the target take the cluster, and only then deletes what the source has of it.
func (m *move) release(ctx context.Context) error {
	if m.arrival != nil && m.ours(m.arrival) {
		if err := m.to.take(ctx, m.arrival); err != nil {
			return err
		}
	}
	h, all, err := m.from.holding(ctx, m.from.namespace, m.from.name)
	if err != nil || h.cluster == nil {
		return err
	}
	if err := m.leaveNote(ctx, driverargs.Ref(h.cluster)); err != nil {
		return err
	}
	if len(ofKind(all, kindCluster)) == 1 {
		if err := m.moveFreeHosts(ctx, all); err != nil {
			return err
		}
	}
	return m.from.forget(ctx, h)
}

// leaveNote keeps the source from treating the cluster's instances as strays, and lets the target do so again.
func (m *move) leaveNote(ctx context.Context, cluster drivers.Ref) error {
	name := policy.OrphanSecretName(cluster)
	_, err := m.From.Kube.CoreV1().Secrets(cluster.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Type: secretTypeMoved,
		StringData: map[string]string{"formatVersion": "1", "clusterID": cluster.ID, "plane": m.toID},
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return m.to.dropNote(ctx, cluster)
}

// hasNote reports whether a cluster has moved away from this management cluster. The note is written before any of its objects is deleted.
func (p plane) hasNote(ctx context.Context, cluster drivers.Ref) (bool, error) {
	note, err := p.find(ctx, kindSecret, cluster.Namespace, policy.OrphanSecretName(cluster))
	return note != nil && text(note, "type") == secretTypeMoved, err
}

func (p plane) dropNote(ctx context.Context, cluster drivers.Ref) error {
	if noted, err := p.hasNote(ctx, cluster); !noted {
		return err
	}
	return p.resource(kindSecret, cluster.Namespace).Delete(ctx, policy.OrphanSecretName(cluster), metav1.DeleteOptions{})
}

// moveFreeHosts moves the unclaimed Hosts with a namespace's last cluster, so that its pools can grow and no server is claimed twice.
func (m *move) moveFreeHosts(ctx context.Context, all []object) error {
	for _, host := range ofKind(all, kindHost) {
		if ownerOf(host) != "" {
			continue
		}
		keys := slices.DeleteFunc(ofKind(all, kindSecret), func(o object) bool { return !slices.Contains(secretsOf(host), o.GetName()) })
		arrived, err := m.to.receive(ctx, append(keys, host))
		if arrived {
			err = m.from.of(host).Delete(ctx, host.GetName(), metav1.DeleteOptions{})
		}
		if err != nil {
			return fmt.Errorf("move %s: %w", describe(host), err)
		}
	}
	return nil
}

// receive copies objects in turn, and stops at one that already exists with other content.
func (p plane) receive(ctx context.Context, objects []object) (all bool, err error) {
	for _, o := range objects {
		if err := p.create(ctx, []object{o}, func(object) {}); err != nil {
			return false, err
		}
		if made, err := p.find(ctx, o.GetKind(), o.GetNamespace(), o.GetName()); made == nil || !alike(o, made) {
			return false, err
		}
	}
	return true, nil
}
