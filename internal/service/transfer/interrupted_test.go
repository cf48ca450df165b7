package transfer_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/service/transfer"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/testenv"
)

func TestABackupOfAClusterThatWasNotBuiltYetIsHeldAndKeepsItsHostsKeys(t *testing.T) {
	t.Parallel()
	p, ctx := &planes{t: t, here: testenv.New(t, nil)}, t.Context()
	p.there = p.here.Elsewhere()
	p.here.Apply("Cluster", "a", "{}")
	cluster := driverargs.Ref(p.here.Await("a", v1.ClusterPending, "machines"))
	b := p.backup()
	_, err := p.restore(b, false)
	want(t, err, "it was still being created")

	// This key is as one that has been copied ahead of its Machine.
	store := jointoken.Store{Secrets: p.there.API.Kube.CoreV1()}
	p.there.Must(store.Admit(ctx, drivers.Machine{Cluster: cluster, Ref: drivers.Ref{Namespace: cluster.Namespace, Name: "a-one"}}, "key"))
	survives := func() bool {
		gateway.Options{Runtime: p.there.Server.Runtime}.Tidy(ctx)
		return slices.Contains(p.there.SecretNames(), "a-one-host-key")
	}
	if !survives() {
		t.Error("a paused cluster has lost a key")
	}
	_, err = p.restore(b, true)
	if p.there.Must(err); survives() {
		t.Error("a key with no Machine is kept")
	}
}

func TestAMachineThatWasBeingDeletedIsNotRevived(t *testing.T) {
	p := newPlanes(t)
	b, worker := p.backup(), p.here.Names("a-w")[0]
	p.here.Stop()
	p.there.Restart()
	for _, o := range b.Objects {
		if o.GetKind() == "Machine" && o.GetName() == worker {
			o.SetDeletionTimestamp(new(metav1.Now()))
			status := o.Object["status"].(map[string]any)
			status["conditions"] = append(status["conditions"].([]any),
				map[string]any{"type": v1.ConditionDrained, "status": "True", "reason": "Drained", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
		}
	}
	_, err := p.restore(b, false)
	want(t, err, "machine "+worker+" was being deleted")
	if conditions.True(p.there.Machines("a-w")[0].Status.Conditions, v1.ConditionDrained) {
		t.Error("its drain would be skipped")
	}
	_, err = p.restore(b, true)
	p.there.Must(err)
	p.there.AwaitGone("Machine", worker)
}

func TestAMoveIsAbortedWithoutItsTarget(t *testing.T) {
	p := newPlanes(t)
	if step, _ := p.moveFor(8); step != handover.Leave {
		t.Fatalf("the move is at %q", step)
	}
	alone := p.mover()
	alone.To = cut(p.there, new(atomic.Int32))
	if err := alone.Abort(t.Context(), p.here.Namespace, "a"); !errors.Is(err, transfer.ErrCopyRemains) {
		t.Fatal(err)
	}
	if p.wantManaged(p.here); !policy.Paused(p.there.Cluster("a"), nil) {
		t.Fatal("both management clusters manage the cluster")
	}
	p.here.Must(p.mover().Abort(t.Context(), p.here.Namespace, "a"))
	p.wantGone(p.there, "")
}

func TestWhatAMoveLeavesBehindIsNotLostAndDoesNotComeBackToLife(t *testing.T) {
	p, ctx := newPlanes(t), t.Context()
	before := p.backup()
	p.here.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": "one"})
	p.there.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": "another"})
	p.here.Apply("Host", "spare", "{address: spare.example, credentialSecret: key}")
	p.there.Restart()
	p.here.Must(p.mover().Move(ctx, p.here.Namespace, "a"))
	p.wantManaged(p.there)
	for e, count := range map[*testenv.Env]int{p.here: 1, p.there: 0} {
		hosts, err := e.Resource("Host").List(ctx, metav1.ListOptions{})
		if e.Must(err); len(hosts.Items) != count {
			t.Errorf("want %d Hosts where the key differs: %v", count, hosts.Items)
		}
	}

	p.there.Stop()
	p.here.Restart()
	restorer := transfer.Restorer{To: p.here.API, Progress: quiet{}}
	_, err := restorer.Restore(ctx, before)
	want(t, err, "it has been moved away from this management cluster")
	restorer.Force = true
	_, err = restorer.Restore(ctx, before)
	if p.here.Must(err); slices.Contains(p.here.SecretNames(), policy.OrphanSecretName(driverargs.Ref(p.here.Cluster("a")))) {
		t.Error("it still counts as moved away")
	}
}

func TestTakingBackALostClusterIsAdvisedOnlyWhileItIsWhole(t *testing.T) {
	p, ctx := newPlanes(t), t.Context()
	target, err := p.there.API.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	p.there.Must(err)
	left := handover.Text(handover.Request{FormatVersion: handover.FormatVersion, Step: handover.Left, ID: "1", Peer: string(target.UID)})
	p.here.Patch("Cluster", "a", "{metadata: {annotations: {"+handover.AnnotationRequest+": '"+left+"'}}}")
	want(t, p.mover().Check(ctx, p.here.Namespace, "a"), "removing its annotation")
	p.here.PutSecret(policy.OrphanSecretName(driverargs.Ref(p.here.Cluster("a"))), "slipway.dev/moved", nil)
	want(t, p.mover().Check(ctx, p.here.Namespace, "a"), "must stay paused")
}
