package provisioner

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/node/tunnel"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// listedProblems keeps an answer within the size of an annotation.
const listedProblems = 20

// barrier tells when each part of a cluster has had a pass that knew of a round's pause.
type barrier struct {
	round  string
	passed []func() bool
}

func revisit[T lifecycle.Object](s *pass, parts *lifecycle.Kind[T]) (passed []func() bool) {
	for _, part := range parts.InCluster(s.cluster.Namespace, s.cluster.Name) {
		passed = append(passed, parts.Revisit(part.GetNamespace(), part.GetName()))
	}
	return passed
}

// handOver does a paused cluster's part in a move or a restore, if it is in one.
func (s *pass) handOver(ctx context.Context) error {
	request, err := handover.RequestOf(s.cluster)
	if request == nil {
		return err
	}
	what, err := s.serveHandover(ctx, request)
	// What was loaded served the request, and says nothing of the cluster's health.
	s.state, s.invalid, s.waits = nil, nil, []wait{{reason: "Handover", what: what}}
	return err
}

// serveHandover returns what the cluster waits for.
func (s *pass) serveHandover(ctx context.Context, request *handover.Request) (string, error) {
	what := "`slipway move` to finish; if that was cut short, run it again, or with --abort"
	if request.Peer == "" {
		what = "`slipway backup restore` to finish; if that was cut short, run it again"
	}
	switch answer := handover.AnswerOf(s.cluster); {
	case request.Step == handover.Take, request.Step == handover.Stay:
		return s.take(ctx, request)
	case request.Step != handover.Leave && request.Step != handover.Arrive:
		return what, nil
	case answer.Round == request.Round && len(answer.Problems) > 0:
		return what + ": " + conditions.List(answer.Problems, "; "), nil
	case answer.Round == request.Round:
		return what, nil
	}
	if still, err := s.standsStill(ctx, request.Round); !still {
		s.again(50 * time.Millisecond)
		return what, err
	}
	var problems []string
	if request.Step == handover.Arrive {
		problems = s.vet(ctx, request.Peer == "")
	} else if request.Gateway != nil {
		problems = s.redirect(ctx, request.Gateway)
	}
	if len(problems) > listedProblems {
		problems = append(problems[:listedProblems], fmt.Sprintf("and %d more", len(problems)-listedProblems))
	}
	for i, problem := range problems {
		problems[i] = fmt.Sprintf("%.1000s", s.secrets.Text(problem))
	}
	return what, s.annotateHandover(ctx, map[string]*string{handover.AnnotationAnswer: new(handover.Text(handover.Answer{Round: request.Round, Problems: problems}))})
}

func (s *pass) annotateHandover(ctx context.Context, annotations map[string]*string) error {
	patched, err := s.runtime.Clusters.Patch(ctx, s.cluster.Namespace, s.cluster.Name, handover.Patch(s.cluster, annotations))
	if err == nil {
		s.cluster.ObjectMeta = patched.ObjectMeta
	}
	return s.unlessOvertaken(err)
}

// standsStill is true once the cache has all of the cluster's Machines, and no handler that began before the pause runs.
func (s *pass) standsStill(ctx context.Context, round string) (bool, error) {
	if r := s.runtime; s.memo.barrier.round != round {
		stored, err := r.Client.Machines(s.cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + s.cluster.Name})
		if err != nil || slices.ContainsFunc(stored.Items, func(m v1.Machine) bool {
			cached, ok := r.Machines.Get(m.Namespace, m.Name)
			return !ok || cached.UID != m.UID
		}) {
			return false, err
		}
		s.memo.barrier = barrier{round, slices.Concat(revisit(s, r.ControlPlanes), revisit(s, r.MachineDeployments), revisit(s, r.MachineSets),
			revisit(s, r.Machines), revisit(s, r.EtcdSnapshots), revisit(s, r.Operations))}
	}
	return !slices.ContainsFunc(s.memo.barrier.passed, func(passed func() bool) bool { return !passed() }), nil
}

// vet says what would keep this server from managing the cluster. It changes nothing.
func (s *pass) vet(ctx context.Context, compare bool) (problems []string) {
	err := s.load(ctx)
	if err == nil && s.state != nil {
		err = s.resolve(ctx)
	}
	for _, w := range s.waits {
		problems = append(problems, "it would wait for "+w.what)
	}
	switch {
	case err != nil:
		return append(problems, err.Error())
	case s.invalid != nil:
		return append(problems, s.invalid.Message)
	case s.state != nil && !s.state.Stored() && policy.Initialized(s.cluster):
		return append(problems, "its Secret "+v1.StateSecretName(s.cluster.Name)+" is missing")
	case compare && s.engine != nil && s.engine.Info().Machines != drivers.MachinesNone && s.running() == nil:
		// There is nothing to hold the nodes against, and they may have become a cluster since.
		return append(problems, "it was still being created when the backup was taken, so managing it would build it anew, over whatever it has become")
	case len(problems) > 0 || s.engine == nil || s.running() == nil:
		return problems
	}
	s.gatherMembers()
	request, err := s.changeRequest(ctx, s.running())
	if surveyor, ok := s.engine.(handover.Surveyor); ok && err == nil {
		problems, err = surveyor.Survey(ctx, request, compare)
	} else if err == nil {
		var seen drivers.Observation
		if seen, err = s.engine.Observe(ctx, request); seen.Problem != "" {
			problems = append(problems, seen.Problem)
		}
	}
	if err != nil {
		problems = append(problems, err.Error())
	}
	return problems
}

// redirect names the hosts that dial out and have not confirmed the order.
func (s *pass) redirect(ctx context.Context, also *tunnel.Gateway) []string {
	var redirectors []handover.Redirector
	for _, info := range s.drivers.MachineDrivers() {
		driver, _ := s.drivers.MachineDriver(info.Name)
		if redirector, ok := driver.(handover.Redirector); ok {
			redirectors = append(redirectors, redirector)
		}
	}
	machines := s.machines()
	problems := make([]string, len(machines))
	var group errgroup.Group
	group.SetLimit(32)
	for i, m := range machines {
		group.Go(func() error {
			for _, redirector := range redirectors {
				if err := redirector.Redirect(ctx, driverargs.Machine(m, nil), also); err != nil {
					problems[i] = fmt.Sprintf("machine %s: %v", m.Name, err)
				}
			}
			return nil
		})
	}
	_ = group.Wait()
	return slices.DeleteFunc(problems, func(problem string) bool { return problem == "" })
}

// take ends a handover with the cluster on this side.
func (s *pass) take(ctx context.Context, request *handover.Request) (string, error) {
	const what = "its handover to end"
	state, err := s.store.Load(ctx, s.cluster.Namespace, s.cluster.Name)
	if err == nil && state.Stored() && state.Epoch < request.Epoch {
		state.Epoch = request.Epoch
		err = s.store.Save(ctx, state)
	}
	if err != nil {
		return what, err
	}
	// A host that misses the end of an aborted move only keeps trying a gateway that refuses it.
	if request.Gateway != nil {
		if problems := s.redirect(ctx, nil); len(problems) > 0 && request.Step == handover.Take {
			s.again(time.Second)
			return "its hosts to give up the old gateway: " + strings.Join(problems[:min(len(problems), 3)], "; "), nil
		}
	}
	return what, s.annotateHandover(ctx, map[string]*string{handover.AnnotationRequest: nil, handover.AnnotationAnswer: nil})
}
