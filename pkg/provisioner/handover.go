package provisioner

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// listedProblems keeps an answer within the size of an annotation.
const listedProblems = 20

// serveHandover does this server's share of a move or of a restore from a backup, if a paused cluster is in one.
func serveHandover(ctx context.Context, s *scope.Scope, memory *memory) (scope.Outcome, error) {
	request, err := handover.RequestOf(s.Cluster)
	if request == nil {
		return scope.Outcome{}, err
	}
	// The state that is loaded for the request says nothing of the cluster's health, so the status must not see it.
	private := *s
	h := handoverStep{scope: &private, memory: memory, request: request}
	what, err := h.serve(ctx)
	h.out.Wait("Handover", what)
	return h.out, err
}

// handoverStep answers one request of a move or a restore.
type handoverStep struct {
	scope   *scope.Scope
	memory  *memory
	request *handover.Request
	out     scope.Outcome
}

// serve returns what the cluster waits for.
func (h *handoverStep) serve(ctx context.Context) (what string, err error) {
	request := h.request
	what = "`slipway move` to finish; if that was cut short, run it again, or with --abort"
	if request.Peer == "" {
		what = "`slipway backup restore` to finish; if that was cut short, run it again"
	}
	switch answer := handover.AnswerOf(h.scope.Cluster); {
	case request.Step == handover.Take, request.Step == handover.Stay:
		return h.take(ctx)
	case request.Step != handover.Leave && request.Step != handover.Arrive:
		return what, nil
	case answer.Round == request.Round && len(answer.Problems) > 0:
		return what + ": " + conditions.List(answer.Problems, "; "), nil
	case answer.Round == request.Round:
		return what, nil
	}
	if passed, err := h.memory.barrier.passed(ctx, h.scope, request.Round); !passed {
		h.out.Requeue(50 * time.Millisecond)
		return what, err
	}
	var problems []string
	if request.Step == handover.Arrive {
		problems = h.check(ctx)
	} else if request.Gateway != nil {
		problems = handover.Redirect(ctx, h.scope.Drivers, h.machines(), request.Gateway)
	}
	return what, h.answer(ctx, problems)
}

func (h *handoverStep) answer(ctx context.Context, problems []string) error {
	if len(problems) > listedProblems {
		problems = append(problems[:listedProblems], fmt.Sprintf("and %d more", len(problems)-listedProblems))
	}
	for i, problem := range problems {
		problems[i] = fmt.Sprintf("%.1000s", h.scope.Redactor.Text(problem))
	}
	answer := handover.Text(handover.Answer{Round: h.request.Round, Problems: problems})
	return h.annotate(ctx, map[string]*string{handover.AnnotationAnswer: &answer})
}

func (h *handoverStep) annotate(ctx context.Context, annotations map[string]*string) error {
	cluster := h.scope.Cluster
	patched, err := h.scope.Runtime.Clusters.Patch(ctx, cluster.Namespace, cluster.Name, handover.Patch(cluster, annotations))
	if err == nil {
		cluster.ObjectMeta = patched.ObjectMeta
	}
	return h.out.RequeueOnConflict(err)
}

// check says what would keep this server from managing the cluster. It changes nothing.
func (h *handoverStep) check(ctx context.Context) (problems []string) {
	s, fromBackup := h.scope, h.request.Peer == ""
	var in input
	out, err := s.LoadState(ctx)
	if err == nil && s.State != nil {
		in, err = resolve(ctx, s, h.memory)
		out = in.earlier.outcome
	}
	h.out.RequeueAfter = out.RequeueAfter
	for _, w := range out.Waits {
		problems = append(problems, "it would wait for "+w.What)
	}
	switch {
	case err != nil:
		return append(problems, err.Error())
	case s.State == nil:
		return problems
	case in.spec.Refusal != nil:
		return append(problems, in.spec.Refusal.Message)
	case !s.State.Stored() && policy.Initialized(s.Cluster):
		return append(problems, "its Secret "+v1.StateSecretName(s.Cluster.Name)+" is missing")
	case fromBackup && in.spec.EngineInfo().Machines != drivers.MachinesNone && s.State.Running() == nil:
		// There is nothing to compare the nodes with, and they may have become a cluster since.
		return append(problems, "it was still being created when the backup was taken, "+
			"so managing it would create it from scratch, overwriting whatever it has become")
	case len(problems) > 0 || in.spec.Engine == nil || s.State.Running() == nil:
		return problems
	}
	request, err := in.client().ChangeRequest(ctx, s.State.Running(), "")
	if err == nil {
		request.Fallback = s.State.Attempt != nil
		problems, err = survey(ctx, in.spec.Engine, request, fromBackup)
	}
	if err != nil {
		problems = append(problems, err.Error())
	}
	return problems
}

// survey asks an engine whether it reaches the cluster's nodes, or else whether it finds the cluster healthy.
func survey(ctx context.Context, engine drivers.Engine, request drivers.Request, compare bool) (problems []string, err error) {
	if surveyor, ok := engine.(handover.Surveyor); ok {
		return surveyor.Survey(ctx, request, compare)
	}
	seen, err := engine.Observe(ctx, request)
	if seen.Problem != "" {
		problems = append(problems, seen.Problem)
	}
	return problems, err
}

func (h *handoverStep) machines() (machines []drivers.Machine) {
	for _, m := range h.scope.Machines() {
		machines = append(machines, driverargs.Machine(m, nil))
	}
	return machines
}

// take ends a handover with the cluster on this side.
func (h *handoverStep) take(ctx context.Context) (string, error) {
	const what = "its handover to end"
	s, request := h.scope, h.request
	state, err := s.Store.Load(ctx, s.Cluster.Namespace, s.Cluster.Name)
	if err == nil && state.Stored() && state.Epoch < request.Epoch {
		state.Epoch = request.Epoch
		err = s.Store.Save(ctx, state)
	}
	if err != nil {
		return what, err
	}
	if request.Gateway != nil {
		problems := handover.Redirect(ctx, s.Drivers, h.machines(), nil)
		// A host that misses the end of an aborted move only keeps trying a gateway that refuses it.
		if len(problems) > 0 && request.Step == handover.Take {
			h.out.Requeue(time.Second)
			return "its hosts to give up the old gateway: " + strings.Join(problems[:min(len(problems), 3)], "; "), nil
		}
	}
	return what, h.annotate(ctx, map[string]*string{handover.AnnotationRequest: nil, handover.AnnotationAnswer: nil})
}

// barrier tells when each of a cluster's objects has had a reconcile that knew of the pause for one round of a handover.
type barrier struct {
	round      string
	reconciled []func() bool
}

// passed is true once the cache has all of the cluster's Machines, and no handler runs that began before the pause.
func (b *barrier) passed(ctx context.Context, s *scope.Scope, round string) (bool, error) {
	r, cluster := s.Runtime, s.Cluster
	if b.round != round {
		stored, err := r.Client.Machines(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name})
		if err != nil {
			return false, err
		}
		for _, m := range stored.Items {
			if cached, ok := r.Machines.Get(m.Namespace, m.Name); !ok || cached.UID != m.UID {
				return false, nil
			}
		}
		b.round = round
		b.reconciled = slices.Concat(
			revisit(cluster, r.ControlPlanes), revisit(cluster, r.MachineDeployments), revisit(cluster, r.MachineSets),
			revisit(cluster, r.Machines), revisit(cluster, r.EtcdSnapshots), revisit(cluster, r.Operations),
		)
	}
	return !slices.ContainsFunc(b.reconciled, func(reconciled func() bool) bool { return !reconciled() }), nil
}

func revisit[T lifecycle.Object](cluster *v1.Cluster, kind *lifecycle.Kind[T]) (reconciled []func() bool) {
	for _, object := range kind.InCluster(cluster.Namespace, cluster.Name) {
		reconciled = append(reconciled, kind.Revisit(object.GetNamespace(), object.GetName()))
	}
	return reconciled
}
