package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/drivers/local"
	"slipway.dev/slipway/internal/kube/install"
	"slipway.dev/slipway/internal/node/tunnel"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// revision returns the revision of a management cluster's CRDs. It refuses one that is so old that it would drop fields of a copy.
func (p plane) revision(ctx context.Context, least int) (int, error) {
	revision, err := install.Revision(ctx, p.Client)
	switch {
	case err != nil:
		return 0, fmt.Errorf("ask %s for its Slipway: %w", p.Config.Host, err)
	case revision == 0:
		return 0, fmt.Errorf("%s has no Slipway; install it first", p.Config.Host)
	case revision < least:
		return 0, fmt.Errorf("the Slipway at %s is too old for this; upgrade it first", p.Config.Host)
	}
	return revision, nil
}

// identify returns an ID of the management cluster that does not depend on the address at which it is reached.
func (p plane) identify(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	namespace, err := p.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("ask %s which cluster it is: %w", p.Config.Host, err)
	}
	return string(namespace.UID), nil
}

// silentTarget is the error of a target that could not be reached.
type silentTarget struct{ error }

func (s silentTarget) Unwrap() error { return s.error }

// begin reads the progress of both sides. With a silentTarget error, it still returns the source's side.
func (mover Mover) begin(ctx context.Context, namespace, name string) (*move, error) {
	from, fromErr := open(mover.From)
	to, err := open(mover.To)
	if err := errors.Join(fromErr, err); err != nil {
		return nil, err
	}
	m := &move{Mover: mover, from: side{from, namespace, name, mover.Progress}, to: side{to, namespace, name, mover.Progress}}
	if m.fromID, err = from.identify(ctx); err != nil {
		return nil, err
	}
	var silence error
	m.toID, silence = to.identify(ctx)
	if m.fromID == m.toID {
		return nil, errors.New("the target is the management cluster that the cluster is in")
	}
	if m.cluster, m.request, err = m.from.look(ctx); err != nil {
		return nil, err
	}
	if r := m.request; r != nil && (silence == nil && r.Peer != m.toID || r.OnCopy()) {
		return nil, fmt.Errorf("cluster %s is in another move, or in a restore; finish or abort that first", name)
	}
	if silence != nil {
		return m, silentTarget{silence}
	}
	m.copied, m.arrival, err = m.to.look(ctx)
	return m, err
}

// Check says why a cluster cannot be moved, as far as can be told without pausing it.
func (mover Mover) Check(ctx context.Context, namespace, name string) error {
	m, err := mover.begin(ctx, namespace, name)
	if err != nil {
		return err
	}
	return m.check(ctx)
}

func (m *move) check(ctx context.Context) error {
	name := m.from.name
	revision, err := m.from.revision(ctx, 1)
	if err == nil {
		_, err = m.to.revision(ctx, revision)
	}
	left := m.request != nil && m.request.Step == handover.Left
	switch {
	case err != nil:
		return err
	case m.cluster == nil && (m.copied == nil || m.arrival != nil):
		return fmt.Errorf("there is no cluster %s in namespace %s", name, m.from.namespace)
	case m.cluster == nil:
		return nil
	case left && (m.copied == nil || idOf(m.copied) != idOf(m.cluster) || m.arrival != nil && m.arrival.Step == handover.Copy):
		return m.lost(ctx)
	case left:
		return nil
	case m.copied != nil && (m.arrival == nil || !m.ours(m.arrival)):
		return fmt.Errorf("the target has a cluster %s in namespace %s already", name, m.to.namespace)
	}
	h, _, fromErr := m.from.holding(ctx, m.from.namespace, name)
	stale, present, err := m.to.holding(ctx, m.to.namespace, name)
	if err := errors.Join(fromErr, err); err != nil {
		return err
	}
	if err := m.movable(h); err != nil {
		return err
	}
	err = errors.Join(conflicts(h, present, stale), m.findGateway(ctx, h))
	for _, o := range h.shared {
		theirs, findErr := m.to.find(ctx, o.GetKind(), o.GetNamespace(), o.GetName())
		if err = errors.Join(err, findErr); theirs != nil && !alike(o, theirs) {
			err = errors.Join(err, fmt.Errorf("the target has a %s with other content; make the two the same", describe(o)))
		}
	}
	return err
}

// lost says what to do about a cluster that has been released to a target which does not have it.
func (m *move) lost(ctx context.Context) error {
	advice := "if no management cluster manages it, removing its annotation " + handover.AnnotationRequest + " takes it back"
	switch noted, err := m.from.hasNote(ctx, driverargs.Ref(m.cluster)); {
	case err != nil:
		return err
	case noted:
		advice = "what remains of it here may not be whole and must stay paused, so restore a backup in the target, and run this again"
	}
	return fmt.Errorf("cluster %s has been released to the target, which no longer has it; %s", m.from.name, advice)
}

// movable refuses a cluster that is tied to its management cluster, or has work in progress that cannot be copied.
func (m *move) movable(h holding) error {
	if h.cluster == nil {
		return errOvertaken
	}
	name, engine := h.cluster.GetName(), text(h.cluster, "spec", "engine", "driver")
	if found, err := m.Drivers.Engine(engine); engine == local.Name || err == nil && found.Info().Local {
		return fmt.Errorf("cluster %s cannot be moved: the %s engine represents something that belongs to this management cluster", name, engine)
	}
	if idOf(h.cluster) == "" {
		return fmt.Errorf("no Slipway server has seen cluster %s yet", name)
	}
	for _, o := range append([]object{h.cluster}, h.own...) {
		driver, err := m.Drivers.MachineDriver(text(o, "spec", "driver"))
		switch {
		case err == nil && driver.Info().Local:
			return fmt.Errorf("cluster %s cannot be moved: its %s machines live on this server's own host, where no other reaches their agents",
				name, driver.Info().Name)
		case o.GetDeletionTimestamp() != nil:
			return fmt.Errorf("%s is being deleted; move the cluster when that is over", describe(o))
		case o.GetKind() == kindOperation && !v1.OperationPhase(text(o, "status", "phase")).Final():
			return fmt.Errorf("%s is not finished; move the cluster when it is", describe(o))
		}
	}
	return nil
}

func isHostKey(o object) bool { return text(o, "type") == string(jointoken.TypeHost) }

// findGateway looks up where the target takes hosts that dial out, if the cluster has any.
func (m *move) findGateway(ctx context.Context, h holding) error {
	if !slices.ContainsFunc(h.own, isHostKey) {
		return nil
	}
	notice, err := m.To.Kube.CoreV1().ConfigMaps(gateway.NoticeNamespace).Get(ctx, gateway.NoticeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && notice.Data[gateway.NoticeAuthority] == "" {
		return fmt.Errorf("cluster %s has hosts that dial out, and the target takes none; give it the setting join-address", m.from.name)
	}
	if err == nil {
		m.gateway = &tunnel.Gateway{Address: notice.Data[gateway.NoticeAddress], Authority: notice.Data[gateway.NoticeAuthority]}
	}
	return err
}
