package provisioner

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// recheck is the pause of a wait that no watch ends.
const recheck = 15 * time.Second

// pass is one run of a handler over one Cluster.
type pass struct {
	*Provisioner
	cluster *v1.Cluster
	memo    *memo
	now     time.Time
	secrets redact.Set
	// proposed is true of a spec that is only planned, and may be that of someone with no right to its Secrets.
	proposed bool

	// state is nil if it could not be read, or is not this cluster's.
	state *store.Record
	// foreign is true while a Cluster is removed whose state Secret is someone else's.
	foreign bool
	engine  drivers.Engine
	members []drivers.Member
	// desired is nil if the spec cannot be resolved.
	desired *store.Spec

	// applying is the spec that the engine is taking the cluster to in this pass.
	applying *store.Spec
	// window is what disruptive work waits for while no maintenance window is open.
	window string
	// plan is set while disruptive work is held, and specHeld if some of that is the engine's.
	plan     *v1.Plan
	specHeld bool
	// described, if set, gets what syncTopology would do, which then does nothing.
	described *topologyPlan
	// What report turns into status.
	paused      bool
	waits       []wait
	warnings    []v1.Wait
	results     map[string]drivers.MemberResult
	observation *drivers.Observation
	// calm is set if the engine was asked and has answered.
	calm *calm
	// invalid is a refusal of the spec itself, which is worked out anew each time and so is not stored.
	invalid *store.Failure

	after   time.Duration
	removed bool
}

// wait is one thing that the cluster waits for.
type wait struct {
	reason, what string
	// pending marks what must come before the engine can create the cluster.
	pending bool
	// report, if set, says more than the reason does.
	report *waits.Report
}

func (s *pass) ref() drivers.Ref { return driverargs.Ref(s.cluster) }

func (s *pass) wait(reason, what string) { s.waits = append(s.waits, wait{reason: reason, what: what}) }

func (s *pass) pend(reason, what string) {
	s.waits = append(s.waits, wait{reason: reason, what: what, pending: true})
}

// again has the next pass run after a delay, or sooner.
func (s *pass) again(after time.Duration) {
	if after = max(after, time.Millisecond); s.after == 0 || after < s.after {
		s.after = after
	}
}

// againFor follows a driver's wish, or waits a second if it has none.
func (s *pass) againFor(progress drivers.Progress) {
	if progress.RetryAfter <= 0 {
		progress.RetryAfter = time.Second
	}
	s.again(progress.RetryAfter)
}

// change is the Create and Updated handlers: which of the two it is, the stored state says.
func (s *pass) change(ctx context.Context) error {
	if s.paused = policy.Paused(s.cluster, nil); s.paused {
		return s.handOver(ctx)
	}
	if err := s.load(ctx); err != nil || s.state == nil {
		return err
	}
	if !s.state.Stored() && policy.Initialized(s.cluster) && s.nextRestore() != nil {
		// Nodes that have outlived the lost state must obey this one, whatever epoch that had.
		s.state.Initialized, s.state.Exists, s.state.Epoch = true, true, s.now.Unix()
	} else if !s.state.Stored() && policy.Initialized(s.cluster) {
		s.state = nil
		s.wait("StateMissing", fmt.Sprintf("Secret %s to be restored from a backup, or for a snapshot to be restored: the cluster has held data, so it gets no new certificate authority or etcd", v1.StateSecretName(s.cluster.Name)))
		s.again(recheck)
		return nil
	}
	if err := s.resolve(ctx); err != nil {
		return err
	}
	s.gatherMembers()
	if retrying, err := s.retry(ctx); retrying || err != nil {
		return err
	}
	if err := s.decideHold(ctx); err != nil {
		return err
	}
	s.keepWritten()
	// A part that fails holds up only what depends on it.
	err := errors.Join(s.ensureInfrastructure(ctx), s.syncTopology(ctx))
	if applyErr := s.apply(ctx); applyErr != nil {
		return errors.Join(err, applyErr)
	}
	s.keepWritten()
	err = errors.Join(err, s.markInitialized(ctx), s.releaseLeavers(ctx), s.publishKubeconfig(ctx), s.publishSnapshotKey(ctx))
	outcomes := s.serveSnapshots(ctx)
	s.observe(ctx)
	err = errors.Join(err, s.listSnapshots(ctx, outcomes))
	s.awaitTopology()
	if s.plan != nil {
		s.waits = append(s.waits, wait{reason: "Held", what: s.plan.Held, report: new(waits.OfHold(s.cluster, s.plan, s.approved()))})
	}
	if s.healthy() && len(s.waits) == 0 && s.failure() == nil {
		s.state.Settled = true
	}
	return errors.Join(err, s.save(ctx))
}

// load reads the state. It leaves s.state nil, with a wait, if the Secret belongs to someone else.
func (s *pass) load(ctx context.Context) error {
	state, err := s.store.Load(ctx, s.cluster.Namespace, s.cluster.Name)
	if errors.Is(err, store.ErrForeign) {
		s.pend("Conflict", "a name for its state: "+err.Error())
		s.again(recheck)
		return nil
	}
	if err != nil {
		return err
	}
	if s.ref().ID == "" && state.ClusterUID != string(s.cluster.UID) {
		if policy.Initialized(s.cluster) {
			metav1.SetMetaDataAnnotation(&s.cluster.ObjectMeta, v1.AnnotationInitialized, "true")
		}
		driverargs.EnsureID(&s.cluster.ObjectMeta)
		if err := s.runtime.Clusters.Save(ctx, s.cluster); err != nil {
			return err
		}
	}
	switch id := s.ref().ID; {
	case !state.Stored():
		state.ClusterID, state.Epoch, state.Salt = id, 1, []byte(rand.Text())
	case state.ClusterID == id:
	case state.ClusterUID == string(s.cluster.UID):
		// `kubectl replace` drops annotations.
		metav1.SetMetaDataAnnotation(&s.cluster.ObjectMeta, v1.AnnotationID, state.ClusterID)
		if state.Initialized {
			s.cluster.Annotations[v1.AnnotationInitialized] = "true"
		}
		if err := s.runtime.Clusters.Save(ctx, s.cluster); err != nil {
			return err
		}
	default:
		s.pend("Conflict", fmt.Sprintf("Secret %s, which holds the state of an earlier cluster of this name, to be deleted; or take that cluster over with the annotation %s=%s",
			v1.StateSecretName(s.cluster.Name), v1.AnnotationID, state.ClusterID))
		s.again(recheck)
		return nil
	}
	state.ClusterUID, s.state = string(s.cluster.UID), state
	for _, spec := range []*store.Spec{state.Applied, state.Attempt} {
		s.hide(spec)
	}
	if state.Access != nil {
		s.secrets.Add(state.Access.Kubeconfig)
	}
	return nil
}

// save outlasts the handler's deadline: what a driver has done must be recorded also if it took all the time.
func (s *pass) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return s.store.Save(ctx, s.state)
}

func (s *pass) markInitialized(ctx context.Context) error {
	if !s.state.Initialized || policy.Marked(s.cluster, v1.AnnotationInitialized) {
		return nil
	}
	patched, err := s.runtime.Clusters.Patch(ctx, s.cluster.Namespace, s.cluster.Name,
		fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"true"}}}`, s.cluster.UID, v1.AnnotationInitialized))
	if err == nil && patched.Generation == s.cluster.Generation {
		s.cluster.ObjectMeta = patched.ObjectMeta
	}
	return err
}

// digest identifies a value without letting a reader test guesses at its content.
func digest[T any](salt []byte, value T) string {
	mac := hmac.New(sha256.New, salt)
	// The values hold nothing that JSON cannot encode.
	_ = json.NewEncoder(mac).Encode(value)
	return hex.EncodeToString(mac.Sum(nil)[:8])
}
