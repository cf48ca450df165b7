package provisioner

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/drivers/handover"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestOnlySomePhasesStopTheRestWhenTheyFail(t *testing.T) {
	broken := errors.New("broken")
	for stops, want := range map[bool]string{false: "first second", true: "first"} {
		waitFor := func(reason string, err error) func(context.Context, input) (result, error) {
			return func(context.Context, input) (r result, _ error) {
				r.outcome.Wait(reason, "")
				return r, err
			}
		}
		list := []phase{{name: "one", run: waitFor("first", broken), stopsOnError: stops}, {name: "two", run: waitFor("second", nil)}}
		all, finished, err := runPhases(t.Context(), list, input{})
		if got := scopetest.Reasons(all.outcome); got != want || finished == stops || !errors.Is(err, broken) {
			t.Errorf("stops is %v: %q, %v, %v", stops, got, finished, err)
		}
	}
}

func TestAMachineThatTwoPhasesReplaceIsPlannedOnce(t *testing.T) {
	planning := func(actions ...v1.Action) phase {
		return phase{plan: func(context.Context, input) ([]v1.Action, error) { return actions, nil }}
	}
	a, b := v1.Action{Verb: v1.VerbReplace, Target: "machine/a"}, v1.Action{Verb: v1.VerbReplace, Target: "machine/b"}
	drain := v1.Action{Verb: v1.VerbDrain, Target: "machine/b"}
	got, err := planPhases([]phase{planning(a, drain), {}, planning(a, b)}, func(p phase) ([]v1.Action, error) { return p.plan(t.Context(), input{}) })
	if err != nil || !reflect.DeepEqual(got, []v1.Action{a, drain, b}) {
		t.Error(got, err)
	}
}

func TestWhatTheGatesHold(t *testing.T) {
	const upgrade, manual = "version: v1.34.3", "approval: Manual"
	const tonight = `maintenance: {windows: [{start: "22:00", duration: 1h}]}`
	for name, c := range map[string]struct {
		gate, edit           string
		begun                bool
		held, config, window bool
	}{
		"no gate":                  {edit: upgrade},
		"nothing to do":            {gate: manual, edit: "{}"},
		"the engine's work":        {gate: manual, edit: upgrade, held: true, config: true},
		"outside a window":         {gate: tonight, edit: upgrade, held: true, config: true, window: true},
		"work that has begun":      {gate: tonight, edit: upgrade, begun: true, window: true},
		"a lost guard alone":       {gate: manual, edit: "approval: null", held: true},
		"a lost guard and an edit": {gate: manual, edit: "{approval: null, " + upgrade + "}", held: true, config: true},
		"fewer snapshots":          {gate: manual, edit: "snapshots: {disabled: true}", held: true, config: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, "version: v1.33.4\ncontrolPlane: {machine: {driver: idle}}\n"+c.gate)
			f.AddMachine(scopetest.Machine("m", v1.RoleEtcd, v1.RoleControlPlane))
			_, err := reconcile(t.Context(), f.Scope, &memory{})
			f.Must(err)
			f.Edit(c.edit)
			f.Engine.Actions = []v1.Action{{Verb: v1.VerbUpdate, Disruptive: strings.Contains(c.edit, upgrade)}}
			in, err := resolve(t.Context(), f.Scope, &memory{})
			f.Must(err)
			if c.begun {
				f.Scope.State.Attempt = in.spec.Desired
			}
			got, out, err := decideHold(t.Context(), in)
			f.Must(err)
			if (got.plan != nil) != c.held || got.config != c.config || (got.closedWindow != "") != c.window || (out.RequeueAfter == 10*time.Hour) != c.window {
				t.Errorf("%+v, %+v", got, out)
			}
		})
	}
}

func TestADrainedAPIServerLeavesTheLoadBalancerOnceAnotherHasJoined(t *testing.T) {
	member := func(name string, drained, lost bool) drivers.Member {
		m := drivers.Member{Driver: "idle", Drained: drained, Lost: lost, Addresses: []v1.Address{{Type: "InternalIP", Address: name}}}
		m.Name, m.Roles = name, []v1.Role{v1.RoleControlPlane}
		return m
	}
	members := []drivers.Member{member("old", true, false), member("new", false, false), member("lost", false, true)}
	for joined, want := range map[bool][]string{false: {"old:443", "new:443"}, true: {"new:443"}} {
		stored := map[string]store.Member{"old": {Joined: true}, "new": {Joined: joined}, "lost": {Joined: true}}
		if got := backends(members, stored, "idle", 443); !slices.Equal(got, want) {
			t.Errorf("joined is %v: %v", joined, got)
		}
	}
}

func TestOnlyTheClustersOwnKubeconfigIsOverwrittenOrDeleted(t *testing.T) {
	for owner, own := range map[string]bool{"id": true, "earlier": false, "": false} {
		f := scopetest.New(t, "{}")
		f.AddSecret("a-kubeconfig", v1.SecretTypeKubeconfig, owner, map[string]string{v1.KubeconfigKey: "old"})
		f.Scope.State.Access = &store.Access{Kubeconfig: "new"}
		out, err := kubeconfigSecret{f.Scope}.publish(t.Context(), "")
		f.Must(err)
		overwritten := string(f.Secrets("test")["a-kubeconfig"].Data[v1.KubeconfigKey]) == "new"
		f.Must(kubeconfigSecret{f.Scope}.delete(t.Context()))
		if deleted := len(f.Secrets("test")) == 0; overwritten != own || deleted != own || (len(out.Waits) == 0) != own {
			t.Errorf("owner %q: overwritten %v, deleted %v, %+v", owner, overwritten, deleted, out)
		}
	}
}

func TestADeletedKubeconfigIsCreatedAgainOrKeptWhileItsNamespaceIsDeleted(t *testing.T) {
	for _, namespaceDeleted := range []bool{false, true} {
		f := scopetest.New(t, "{}")
		ctx, core := t.Context(), f.Scope.Runtime.Client.Kube.CoreV1()
		f.Scope.State.Access = &store.Access{Kubeconfig: "admin"}
		publish := func() {
			_, err := kubeconfigSecret{f.Scope}.publish(ctx, "")
			f.Must(err)
		}
		publish()
		f.Must(core.Secrets("test").Delete(ctx, "a-kubeconfig", metav1.DeleteOptions{}))
		if namespaceDeleted {
			_, err := core.Namespaces().Patch(ctx, "test", types.MergePatchType, []byte(`{"metadata":{"finalizers":["a.test/b"]}}`), metav1.PatchOptions{})
			f.Must(err)
			f.Must(core.Namespaces().Delete(ctx, "test", metav1.DeleteOptions{}))
		}
		publish()
		publish()
		secret := f.Secrets("test")["a-kubeconfig"]
		if string(secret.Data[v1.KubeconfigKey]) != "admin" || (secret.DeletionTimestamp != nil) != namespaceDeleted {
			t.Errorf("namespace deleted %v: the Secret is %+v", namespaceDeleted, secret)
		}
	}
}

func TestTheStateIsDeletedOnlyOnceNothingIsLeftThatItDescribes(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		spec, annotation string
		machine, foreign bool
		progress         drivers.Progress
		err              error
		waits            string
		called           bool
	}{
		"the engine is done":    {called: true},
		"it finds nothing":      {err: drivers.ErrNotFound, called: true},
		"it is at work":         {progress: drivers.Wait(0, "the provider"), waits: "Removing", called: true},
		"it fails":              {err: broken, waits: "RemoveFailed", called: true},
		"and that is abandoned": {err: broken, annotation: v1.AnnotationAbandon, called: true},
		"a machine is left":     {machine: true, waits: "Machines"},
		"protected":             {spec: "deletionProtection: true", waits: scope.ReasonDeletionProtection},
		"orphaned":              {spec: "deletionPolicy: Orphan"},
		"another's state":       {foreign: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, c.spec)
			s := f.Scope
			s.State.Applied = &store.Spec{Config: drivers.Configuration{Driver: "native"}}
			if c.foreign {
				s.State.ClusterID, s.State.ClusterUID = "earlier", "earlier"
			}
			f.Must(s.SaveState(t.Context()))
			if c.machine {
				f.AddMachine(scopetest.Machine("m", v1.RoleWorker))
			}
			s.State = nil
			s.Cluster.DeletionTimestamp = &metav1.Time{Time: scopetest.Now}
			s.Cluster.Annotations[c.annotation] = "true"
			f.Engine.Result.Progress, f.Engine.Err = c.progress, c.err

			found, removed, err := reconcileDeletion(t.Context(), s, &memory{})
			f.Must(err)
			_, stateStays := f.Secrets("test")["a-state"]
			if scopetest.Reasons(found.Outcome) != c.waits || removed != (c.waits == "") || stateStays != (!removed || c.foreign) {
				t.Errorf("removed %v, the state stays %v, %+v", removed, stateStays, found.Outcome)
			}
			if (len(f.Engine.Calls) > 0) != c.called {
				t.Errorf("calls %v", f.Engine.Calls)
			}
		})
	}
}

func TestAHandoverAnswersItsRequestAndCallsNoEngine(t *testing.T) {
	for name, c := range map[string]struct {
		request handover.Request
		epoch   int64
		problem string
	}{
		"a move arrives":             {handover.Request{Step: handover.Arrive, Peer: "other"}, 5, ""},
		"a backup of a new cluster":  {handover.Request{Step: handover.Arrive}, 5, "still being created"},
		"taking it raises the epoch": {handover.Request{Step: handover.Take, Epoch: 6}, 6, ""},
		"and never lowers the epoch": {handover.Request{Step: handover.Take, Epoch: 4}, 5, ""},
	} {
		f := scopetest.New(t, "controlPlane: {machine: {driver: idle}}")
		s := f.Scope
		s.State.Epoch = 5
		f.Must(s.SaveState(t.Context()))
		s.State = nil
		c.request.FormatVersion, c.request.Round = 1, "round"
		s.Cluster.Annotations[handover.AnnotationRequest] = handover.Text(c.request)
		found, err := reconcile(t.Context(), s, &memory{})
		f.Must(err)
		state, err := s.Store.Load(t.Context(), "test", "a")
		f.Must(err)
		answer := handover.AnswerOf(s.Cluster)
		problems := strings.Join(answer.Problems, "")
		if (answer.Round == "round") != (c.request.Step == handover.Arrive) || !strings.Contains(problems, c.problem) || (problems == "") != (c.problem == "") {
			t.Errorf("%s: the answer is %+v", name, answer)
		}
		if state.Epoch != c.epoch || scopetest.Reasons(found.Outcome) != "Handover" || s.State != nil || len(f.Engine.Calls) > 0 {
			t.Errorf("%s: epoch %d, %+v, calls %v", name, state.Epoch, found.Outcome, f.Engine.Calls)
		}
	}
}
