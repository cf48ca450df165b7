package provisioner

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clocktesting "k8s.io/utils/clock/testing"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/fakeobjects"
	"slipway.dev/slipway/test/support/scopetest"
)

// objectsOnly is a managed cluster that has objects and a version, and nothing else.
type objectsOnly struct {
	*fakeobjects.Cluster
	otherCalls
}

// otherCalls is nested, so that the methods of fakeobjects.Cluster take precedence.
type otherCalls struct{ workload.Client }

func (objectsOnly) Version(context.Context) (string, error) { return "v1.34.3", nil }

// ApplyAs finds no drift.
func (o objectsOnly) ApplyAs(ctx context.Context, _ string, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live, err := o.Get(ctx, workload.RefOf(object))
	return cmp.Or(live, object), err
}

func (objectsOnly) Readiness(context.Context, *unstructured.Unstructured) workload.Readiness {
	return workload.Readiness{Ready: true}
}

type oneCluster struct{ client workload.Client }

func (o oneCluster) Get(drivers.Ref, []byte) (workload.Client, error) { return o.client, nil }

func TestTheAddonsPhaseFollowsTheEngine(t *testing.T) {
	const spec = "addons: [{name: a, manifest: '{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}'}]"
	access, atWork := &drivers.Access{Kubeconfig: []byte("kubeconfig")}, drivers.Wait(time.Second, "something")
	for name, c := range map[string]struct {
		systemObjects            []string
		result                   drivers.Result
		refusal                  error
		writes, waits            string
		applied, reached, failed bool
	}{
		"the engine is done":       {result: drivers.Result{Access: access}, writes: "apply x", waits: "AddonProgressing", applied: true, reached: true},
		"it gives no kubeconfig":   {waits: "Addons", applied: true},
		"it is still creating":     {result: drivers.Result{Access: access, Progress: atWork}, writes: "apply x", waits: "Engine AddonProgressing"},
		"an object is invalid":     {result: drivers.Result{Access: access}, refusal: apierrors.NewBadRequest("no"), applied: true, failed: true},
		"a webhook is down":        {result: drivers.Result{Access: access}, refusal: apierrors.NewServiceUnavailable("no"), waits: "Addons", applied: true},
		"its own objects go first": {systemObjects: []string{"own"}, result: drivers.Result{Access: access, Progress: atWork}, waits: "Engine"},
		"it asks for the add-ons": {
			systemObjects: []string{"own"}, result: drivers.Result{Access: access, Progress: atWork, Addons: drivers.AddonsDue},
			writes: "apply x", waits: "Engine AddonProgressing",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, spec)
			f.Engine.Description.Machines, f.Engine.Description.SystemObjects = drivers.MachinesNone, c.systemObjects
			f.Engine.Result = c.result
			cluster := &fakeobjects.Cluster{Refuse: map[string]error{"x": c.refusal}}
			f.Scope.Workloads = oneCluster{objectsOnly{Cluster: cluster}}
			found, err := reconcile(t.Context(), f.Scope, &memory{})
			f.Must(err)

			state := f.Scope.State
			if writes, waits := strings.Join(cluster.Log, ", "), scopetest.Reasons(found.Outcome); writes != c.writes || waits != c.waits {
				t.Errorf("it did %q, and waits for %+v", writes, found.Outcome.Waits)
			}
			reached, failure := found.Spec.Reached(&state.State), found.Spec.Failure(state)
			if (state.Applied != nil) != c.applied || reached != c.reached || (failure != nil) != c.failed {
				t.Errorf("the applied spec is %+v, reached is %t, and the failure is %+v", state.Applied, reached, failure)
			}
			if request := f.Engine.Last; !request.AddonsPending || len(request.Config.Addons) != len(c.systemObjects) {
				t.Errorf("the engine got the add-ons %v, with pending %t", request.Config.Addons, request.AddonsPending)
			}
		})
	}
}

const withMachine = "version: v1.34.3\ncontrolPlane: {machine: {driver: idle}}\n"

// applied returns a native cluster that has been through a spec, and its objects.
func applied(t *testing.T, spec string) (*scopetest.Fixture, *fakeobjects.Cluster) {
	f, cluster := scopetest.New(t, withMachine+spec), &fakeobjects.Cluster{}
	f.AddMachine(scopetest.Machine("m", v1.RoleEtcd, v1.RoleControlPlane))
	f.Engine.Result.Access = &drivers.Access{Kubeconfig: []byte("kubeconfig")}
	f.Scope.Workloads = oneCluster{objectsOnly{Cluster: cluster}}
	_, err := reconcile(t.Context(), f.Scope, &memory{})
	f.Must(err)
	return f, cluster
}

func configMapAddon(name string) string {
	return "addons: [{name: a, manifest: '{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}'}]"
}

func TestGoingBackFromAddonsThatHaveFailedIsNotHeld(t *testing.T) {
	for edit, held := range map[string]bool{configMapAddon("good"): false, configMapAddon("other"): true} {
		f, cluster := applied(t, configMapAddon("good"))
		cluster.Refuse = map[string]error{"bad": apierrors.NewBadRequest("no")}
		f.Edit(configMapAddon("bad"))
		_, err := reconcile(t.Context(), f.Scope, &memory{})
		f.Must(err)
		f.Edit("approval: Manual\n" + edit)
		found, err := reconcile(t.Context(), f.Scope, &memory{})
		f.Must(err)
		if (found.HeldPlan != nil) != held || found.Spec.Reached(&f.Scope.State.State) == held {
			t.Errorf("%s: the held plan is %+v, and the cluster saw %q", edit, found.HeldPlan, cluster.Log)
		}
	}
}

func TestAChartThatIsWaitedForIsInNoSnapshot(t *testing.T) {
	f, _ := applied(t, configMapAddon("x"))
	f.AddSecret("archive", v1.SecretTypeAddon, "", map[string]string{"a.tgz": "an archive"})
	// The wrong checksum stands for a repository that is down.
	f.Edit("addons: [{name: a, chart: {secret: archive, sha256: " + strings.Repeat("a", 64) + "}}]")
	_, err := reconcile(t.Context(), f.Scope, &memory{})
	f.Must(err)
	if written := f.Scope.State.Written; written == nil || written.Addons[0].Chart != nil {
		t.Errorf("snapshots get the spec %+v", written)
	}
	if state := &f.Scope.State.State; addons.Pending(state, state.Applied) {
		t.Error("the engine waits for the chart")
	}
}

const withoutKubeProxy = "components: {kubeProxy: {disabled: true}}"

func TestARefusedAddonFailsAChangeWhoseEngineWaitsForIt(t *testing.T) {
	for _, edit := range []string{"", withoutKubeProxy} {
		f, cluster := applied(t, configMapAddon("good"))
		state := f.Scope.State
		before := state.Applied
		cluster.Refuse = map[string]error{"bad": apierrors.NewBadRequest("no")}
		f.Engine.Result.Progress, f.Engine.Result.Addons = drivers.Wait(time.Second, "its add-ons"), drivers.AddonsDue
		f.Edit(configMapAddon("bad") + "\n" + edit)
		_, err := reconcile(t.Context(), f.Scope, &memory{})
		f.Must(err)
		state = f.Scope.State
		if state.Failure == nil || state.Failure.NextRetry.IsZero() || state.Applied.Hash != before.Hash {
			t.Fatalf("%q: the failure is %+v", edit, state.Failure)
		}
		_, err = reconcile(t.Context(), f.Scope, &memory{})
		f.Must(err)
		if request := f.Engine.Last; !request.Fallback || request.Config.Components.KubeProxy.Disabled {
			t.Errorf("%q: the nodes are not rolled back: %+v", edit, request)
		}
	}
}

func TestRefusedAddonsAreRetriedWithoutChangingNodesUntilTheyAreAccepted(t *testing.T) {
	type step struct {
		after time.Duration
		// refuses is "always", "never", or "changed" for an API server that refuses the add-on only once the nodes have changed.
		// With "deletion" it refuses to delete the previous add-on's object.
		refuses string
		// changes says whether the engine gets the new spec, and attempts counts the failures so far.
		changes  bool
		attempts int32
		final    bool
	}
	first := step{refuses: "always", changes: true, attempts: 1}
	for name, steps := range map[string][]step{
		"the backoff doubles, and the change resumes": {
			first,
			{after: 29 * time.Second, refuses: "never", attempts: 1},
			{after: time.Second, refuses: "always", attempts: 2},
			{after: 59 * time.Second, refuses: "always", attempts: 2},
			{after: time.Second, refuses: "always", attempts: 3},
			{after: time.Hour, refuses: "never", changes: true, attempts: 3},
			{refuses: "never", changes: true},
		},
		"a refused deletion is final at once": {
			{refuses: "deletion", changes: true, attempts: 1, final: true},
			{after: time.Hour, refuses: "deletion", attempts: 1, final: true},
		},
		"what was accepted alone is not applied again": {
			first,
			{after: time.Hour, refuses: "changed", changes: true, attempts: 1},
			{refuses: "always", changes: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, cluster := applied(t, configMapAddon("good"))
			f.Edit(configMapAddon("bad") + "\n" + withoutKubeProxy)
			refusal := map[string]error{"bad": apierrors.NewBadRequest("no")}
			for i, step := range steps {
				f.Scope.Now = f.Scope.Now.Add(step.after)
				f.Scope.Clock = clocktesting.NewFakePassiveClock(f.Scope.Now)
				cluster.Refuse = nil
				switch step.refuses {
				case "always":
					cluster.Refuse = refusal
				case "deletion":
					cluster.Refuse = map[string]error{"good": apierrors.NewBadRequest("no")}
				}
				f.Engine.Last = drivers.Request{}
				f.Engine.OnCall = func() {
					state := &f.Scope.State.State
					f.Engine.Result.Progress, f.Engine.Result.Addons = drivers.Progress{}, ""
					if addons.Pending(state, state.Attempt) {
						f.Engine.Result.Progress, f.Engine.Result.Addons = drivers.Wait(time.Second, "its add-ons"), drivers.AddonsDue
					}
					if step.refuses == "changed" {
						cluster.Refuse = refusal
					}
				}
				_, err := reconcile(t.Context(), f.Scope, &memory{})
				f.Must(err)

				var attempts int32
				failure := f.Scope.State.Failure
				if failure != nil {
					attempts = failure.Attempts
				}
				changes, final := f.Engine.Last.Config.Components.KubeProxy.Disabled, failure != nil && failure.NextRetry.IsZero()
				if changes != step.changes || attempts != step.attempts || final != step.final {
					t.Fatalf("step %d: the engine got the new spec: %t, and the failure is %+v", i, changes, failure)
				}
			}
		})
	}
}
