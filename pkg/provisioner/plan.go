package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/guards"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// listedActions bounds the size of the status.
const listedActions = 100

// ErrWaiting is Plan's answer for a spec that is valid and names something that does not exist yet, such as a Secret.
var ErrWaiting = errors.New("it would wait")

// Plan says what would be done if a Cluster, a MachineDeployment or a ControlPlane were stored as it is given.
// It changes nothing. The Runtime must be running, and needs no handlers. A refusal is drivers.ErrInvalidConfig, and so is ErrWaiting.
func Plan(ctx context.Context, options Options, object metav1.Object) (v1.Plan, error) {
	s := &pass{Provisioner: newProvisioner(options), memo: &memo{}, now: options.Clock.Now(), proposed: true}
	switch object := object.(type) {
	case *v1.MachineDeployment:
		return planPart(s, s.runtime.MachineDeployments, object, object.Spec.ClusterName)
	case *v1.ControlPlane:
		return planPart(s, s.runtime.ControlPlanes, object, object.Spec.ClusterName)
	case *v1.Cluster:
		s.cluster = object
		return s.planCluster(ctx)
	}
	return v1.Plan{}, nil
}

func planPart[T lifecycle.Object](s *pass, parts *lifecycle.Kind[T], part T, cluster string) (plan v1.Plan, err error) {
	if s.cluster, _ = s.runtime.Clusters.Get(part.GetNamespace(), cluster); s.cluster == nil {
		s.cluster = &v1.Cluster{}
	}
	if err := s.refusePartGrowth(part); err != nil {
		return plan, err
	}
	var was group
	var groups topologyPlan
	if stored, exists := parts.Get(part.GetNamespace(), part.GetName()); exists {
		was = s.groupOf(stored)
	}
	groups.change(was, s.groupOf(part))
	if plan.Actions = inOrder(nil, groups); slices.ContainsFunc(plan.Actions, func(a v1.Action) bool { return a.Verb == v1.VerbReplace }) {
		plan.Held, _ = s.env().RolloutHold(s.cluster)
	}
	return plan, nil
}

func (s *pass) planCluster(ctx context.Context) (plan v1.Plan, err error) {
	cluster := s.cluster
	defer func() { err = s.secrets.Error(err) }()
	if s.state, err = s.store.Load(ctx, cluster.Namespace, cluster.Name); err != nil {
		return plan, err
	}
	switch err := s.resolve(ctx); {
	case err != nil:
		return plan, err
	case s.invalid != nil:
		if refused, _ := s.specProblems(); len(refused) > 0 && s.invalid.Reason == reasonInvalid {
			return plan, drivers.InvalidConfig(validation.Error{Problems: refused})
		}
		return plan, drivers.InvalidConfig(errors.New(s.invalid.Message))
	case s.desired == nil:
		return plan, drivers.InvalidConfig(fmt.Errorf("%w for %s", ErrWaiting, s.waits[0].what))
	}
	if err := s.refuseClusterGrowth(); err != nil {
		return plan, err
	}
	s.gatherMembers()
	engine, err := s.engineActions(ctx)
	if err != nil {
		return plan, err
	}
	plan = v1.Plan{Hash: s.planHash(), Actions: slices.Concat(s.guardChange().Lost(), s.lostSnapshots(), inOrder(engine, s.topologyActions(ctx)))}
	switch failure := s.state.Failure; {
	case len(plan.Actions) == 0:
	case policy.Paused(cluster, nil):
		plan.Held = "spec.paused to be lifted"
	case failure != nil && failure.Hash == s.desired.Hash && failure.NextRetry.IsZero():
		plan.Held = fmt.Sprintf("`%s`, since this spec has failed: %s", remedy.Command(cluster.Namespace, "retry", cluster.Name), failure.Message)
	case s.state.Applied != nil:
		plan.Held = s.obstacle(plan.Actions)
	}
	return plan, nil
}

func disruptive(actions []v1.Action) bool {
	return slices.ContainsFunc(actions, func(a v1.Action) bool { return a.Disruptive })
}

// abridge ends a long list with a count of what it leaves out.
func abridge(actions []v1.Action, target string) []v1.Action {
	if len(actions) <= listedActions {
		return actions
	}
	rest, counts := actions[listedActions-1:], map[v1.Verb]int{}
	for _, action := range rest {
		counts[action.Verb]++
	}
	var parts []string
	for _, verb := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[verb], " ", verb))
	}
	reason := fmt.Sprintf("%d more actions follow (%s); `slipway plan` lists them all", len(rest), strings.Join(parts, ", "))
	return append(actions[:listedActions-1], v1.Action{Verb: v1.VerbUpdate, Target: target, Reason: reason, Disruptive: disruptive(rest)})
}

// inOrder puts the engine's actions between those on groups of machines that start at once and those that wait for it.
func inOrder(engine []v1.Action, groups topologyPlan) []v1.Action {
	groups.later = slices.DeleteFunc(groups.later, func(a v1.Action) bool {
		return a.Verb == v1.VerbReplace && slices.ContainsFunc(engine, func(b v1.Action) bool { return a.Verb == b.Verb && a.Target == b.Target })
	})
	return slices.Concat(groups.first, engine, groups.later)
}

// finalConfig is the desired one at the end of all its minor versions.
func (s *pass) finalConfig() drivers.Configuration {
	config := s.desired.Config
	config.Version = cmp.Or(s.desired.Target, config.Version)
	return config
}

func (s *pass) engineActions(ctx context.Context) ([]v1.Action, error) {
	info, target := s.engine.Info(), "cluster/"+s.cluster.Name
	planner, plans := drivers.As[drivers.Planner](s.engine)
	switch {
	case s.specApplied() && s.desired.Target == "":
		return nil, nil
	case s.state.Applied == nil && info.Adopts:
		return []v1.Action{{Verb: v1.VerbCreate, Target: target, Reason: "it is watched, and nothing in it is changed"}}, nil
	case s.state.Applied == nil:
		return []v1.Action{{Verb: v1.VerbCreate, Target: target, Reason: fmt.Sprintf("the %s engine builds Kubernetes %s", info.Name, s.desired.Config.Version)}}, nil
	case !plans:
		return []v1.Action{{Verb: v1.VerbUpdate, Target: target, Reason: fmt.Sprintf("the %s engine takes on the spec, and cannot say how", info.Name), Disruptive: !info.Adopts}}, nil
	}
	request, err := s.request(ctx, s.desired)
	if err != nil {
		return nil, err
	}
	request.Config.Version = s.finalConfig().Version
	actions, err := planner.Plan(ctx, request)
	if actions = append(actions, s.chartActions()...); err == nil && len(actions) == 0 {
		actions = []v1.Action{{Verb: v1.VerbUpdate, Target: target, Reason: "its settings change, and nothing restarts"}}
	}
	return s.nameLocalData(actions), err
}

// decideHold sets s.plan if disruptive work is due and may not start.
func (s *pass) decideHold(ctx context.Context) error {
	state := s.state
	s.settleGuards(ctx)
	windows := s.guardChange().Windows()
	if opens := guards.WindowOpens(windows, s.now); !opens.IsZero() {
		s.window = guards.WindowWait(windows, s.now)
		s.again(opens.Sub(s.now))
	}
	if state.Applied == nil {
		return nil
	}
	if state.Approved && s.carriedOut(ctx) {
		state.Approvals, state.Approved, state.LiftedGuards = state.Approvals+1, false, nil
	}
	if s.window == "" && s.approved() {
		return nil
	}
	actions := s.guardChange().Lost()
	var engine []v1.Action
	if s.desired != nil {
		lost, work, err := s.unstartedActions(ctx)
		if err != nil {
			return err
		}
		engine = slices.Concat(lost, work)
		actions = slices.Concat(actions, lost, inOrder(work, s.topologyActions(ctx)))
	}
	if held := s.obstacle(actions); held != "" {
		s.plan = &v1.Plan{Hash: s.planHash(), Held: held, Actions: abridge(actions, "cluster/"+s.cluster.Name)}
		s.specHeld = s.obstacle(engine) != ""
	}
	return nil
}

// unstartedActions lists the snapshot settings that the desired spec loses, and the engine's work for it.
// Neither what has begun nor the way back from it is held. The engine takes up no further node outside a window.
func (s *pass) unstartedActions(ctx context.Context) (lost, work []v1.Action, err error) {
	state := s.state
	begun := state.Attempt != nil && state.Attempt.Hash == s.desired.Hash
	if begun || state.Applied.Hash == s.desired.Hash || s.due() == nil {
		return nil, nil, nil
	}
	work, err = s.engineActions(ctx)
	// A spec that a built-in engine refuses fails when it is tried, before anything is touched. Of a plugin that is not known.
	if _, plugin := s.engine.(drivers.Forwarder); err != nil && plugin {
		work = []v1.Action{{Verb: v1.VerbUpdate, Target: "cluster/" + s.cluster.Name, Reason: s.secrets.Text("its engine cannot say how: " + err.Error()), Disruptive: true}}
		s.again(recheck)
	} else if err != nil && !errors.Is(err, drivers.ErrInvalidConfig) {
		return nil, nil, err
	}
	return s.lostSnapshots(), work, nil
}
