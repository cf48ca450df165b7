package transfer_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/transfer"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type quiet struct{}

func (quiet) Run(_ string, run func() error) error { return run() }
func (quiet) Detail(string)                        {}

// planes has the cluster a here, and nothing there.
type planes struct {
	t           *testing.T
	here, there *testenv.Env
	// before describes the machines as they were made.
	before string
}

func newPlanes(t *testing.T) *planes {
	t.Parallel()
	p := &planes{t: t, here: testenv.New(t, nil)}
	p.here.PutSecret("login", v1.SecretTypeRegistry, map[string]string{"username": "robot", "password": "a registry password"})
	p.here.PutSecret("unrelated", "Opaque", map[string]string{"key": "value"})
	p.here.Apply("Cluster", "a", `{deletionProtection: true, registries: [{host: registry.example, credentialSecret: login}],
		controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: 1, machine: {driver: simulated}}]}`)
	p.here.Await("a", v1.ClusterReady, "")
	p.here.Settle()
	p.before, p.there = machines(p.here), p.here.Elsewhere()
	return p
}

func machines(e *testenv.Env) string {
	var all []string
	for _, m := range e.Instances() {
		all = append(all, fmt.Sprint(m.Ref, m.Restarts, m.NodeConfig.Agent))
	}
	return fmt.Sprint(slices.Sorted(slices.Values(all)), e.Names(""))
}

// mover takes no driver for local, since both management clusters see the simulated machines.
func (p *planes) mover() transfer.Mover {
	return transfer.Mover{From: p.here.API, To: p.there.API, Drivers: drivers.NewRegistry(), Progress: quiet{}}
}

func (p *planes) slipway(e *testenv.Env, stdin string, args ...string) (string, int) {
	var output bytes.Buffer
	code := cli.Run(p.t.Context(), append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace), strings.NewReader(stdin), &output, &output)
	return output.String(), code
}

func want(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want %q: %v", text, err)
	}
}

// wantManaged checks that a management cluster runs the cluster on the machines that it had, and that these obey it.
func (p *planes) wantManaged(e *testenv.Env) {
	p.t.Helper()
	e.Await("a", v1.ClusterReady, "")
	await.Nil(p.t, func() error {
		if epoch := e.State("a").Epoch; slices.ContainsFunc(e.Instances(), func(m simulation.Machine) bool { return m.NodeConfig.Epoch != epoch }) {
			return fmt.Errorf("not every node has the epoch %d", epoch)
		}
		return nil
	})
	if e.Settle(); machines(e) != p.before {
		p.t.Fatalf("the machines were %s and are %s", p.before, machines(e))
	}
}

func (p *planes) wantGone(e *testenv.Env, secrets string) {
	p.t.Helper()
	for _, kind := range []string{"Cluster", "ControlPlane", "MachineDeployment", "MachineSet", "Machine", "Operation", "EtcdSnapshot"} {
		list, err := e.Resource(kind).List(p.t.Context(), metav1.ListOptions{})
		if e.Must(err); len(list.Items) > 0 {
			p.t.Errorf("%s %s is left", kind, list.Items[0].GetName())
		}
	}
	if got := strings.Join(e.SecretNames(), " "); !regexp.MustCompile("^" + secrets + "$").MatchString(got) {
		p.t.Errorf("the Secrets that are left: %s", got)
	}
}

// cutting loses the answer to a write once its budget is spent, and all that follows.
type cutting struct {
	next   http.RoundTripper
	budget *atomic.Int32
}

var errCut = errors.New("the command was cut short")

func (c cutting) RoundTrip(r *http.Request) (*http.Response, error) {
	if c.budget.Load() <= 0 {
		return nil, errCut
	}
	response, err := c.next.RoundTrip(r)
	if err == nil && r.Method != http.MethodGet && c.budget.Add(-1) == 0 {
		return nil, errors.Join(errCut, response.Body.Close())
	}
	return response, err
}

func cut(e *testenv.Env, budget *atomic.Int32) *client.Client {
	config := rest.CopyConfig(e.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return cutting{next, budget} })
	c, err := client.New(config)
	e.Must(err)
	return c
}

// moveFor runs a move that dies after some writes. It returns the source's step, and whether the move is done.
func (p *planes) moveFor(writes int32) (step handover.Step, done bool) {
	p.t.Helper()
	budget, mover := new(atomic.Int32), p.mover()
	budget.Store(writes)
	mover.From, mover.To = cut(p.here, budget), cut(p.there, budget)
	err := mover.Move(p.t.Context(), p.here.Namespace, "a")
	if err != nil && budget.Load() > 0 {
		p.t.Fatalf("with %d writes: %v", writes, err)
	}
	active := 0
	for _, e := range []*testenv.Env{p.there, p.here} {
		if cluster, err := e.API.Clusters(e.Namespace).Get(p.t.Context(), "a", metav1.GetOptions{}); err == nil && !policy.Paused(cluster, nil) {
			active++
		} else if request, _ := handover.RequestOf(cluster); request != nil && e == p.here {
			step = request.Step
		}
	}
	if active > 1 {
		p.t.Fatalf("after %d writes both management clusters manage the cluster", writes)
	}
	return step, err == nil
}

func TestAMoveThatKeepsDyingEndsWithOneManagerAndNoRestart(t *testing.T) {
	p := newPlanes(t)
	p.here.Apply("Operation", "once", "{clusterName: a, type: Rotate}")
	want(t, p.mover().Check(t.Context(), p.here.Namespace, "b"), "there is no cluster b")
	await.Nil(t, func() error { return p.mover().Check(t.Context(), p.here.Namespace, "a") })
	p.here.Await("a", v1.ClusterReady, "")
	p.here.PutSecret("key", v1.SecretTypeSSH, map[string]string{"privateKey": "unused"})
	p.here.Apply("Host", "spare", "{address: spare.example, credentialSecret: key}")
	p.here.Settle()
	p.before = machines(p.here)
	p.there.Restart()

	// A try starts the copy afresh, so each gets further than the last. What follows the release is cut at every write.
	for writes, released := int32(1), false; ; writes += 1 + writes/4 {
		if released {
			writes = 4
		}
		step, done := p.moveFor(writes)
		if released = released || step == handover.Left; done {
			break
		}
	}
	p.wantManaged(p.there)
	p.wantGone(p.here, "a-orphaned-[0-9a-f]+ key login unrelated")
	p.here.AwaitGone("Host", "spare")
	if got := p.there.SecretNames(); slices.Contains(got, "unrelated") || !slices.Contains(got, "key") ||
		p.there.State("a").Epoch <= 1 || !p.there.Cluster("a").Spec.DeletionProtection {
		t.Errorf("the target has the Secrets %v, and %+v", got, p.there.Cluster("a").Spec)
	}
	p.there.Must(p.mover().Move(t.Context(), p.here.Namespace, "a"))

	// The pool owns its machines again, and an apply still removes the fields that have left the file.
	p.there.Apply("Cluster", "a", "{controlPlane: {machine: {driver: simulated}}, registries: [{host: "+
		"registry.example, credentialSecret: login}], pools: [{name: w, replicas: 0, machine: {driver: simulated}}]}")
	p.there.AwaitGone("Machine", p.there.Names("a-w")[0])
	p.there.Delete("Cluster", "a")
	p.there.AwaitGone("Cluster", "a")
	if left := p.there.Instances(); len(left) > 0 {
		t.Errorf("%d machines have outlived the cluster", len(left))
	}
}

func TestAMoveThatIsRefusedOrAbortedLeavesTheClusterWhereItWas(t *testing.T) {
	p := newPlanes(t)
	move := func() error { return p.mover().Move(t.Context(), p.here.Namespace, "a") }
	for text, to := range map[string]string{
		"simulated machines live on this server's own host": p.there.Kubeconfig, "the management cluster that the cluster is in": p.here.Kubeconfig,
	} {
		if output, code := p.slipway(p.here, "", "move", "a", "--to-kubeconfig", to); code != 1 || !strings.Contains(output, text) {
			t.Errorf("want %q: %d, %s", text, code, output)
		}
	}
	p.there.Apply("Cluster", "a", "{}")
	want(t, move(), "the target has a cluster a")
	p.there.Await("a", v1.ClusterPending, "")
	p.there.Delete("Cluster", "a")
	p.there.AwaitGone("Cluster", "a")
	p.there.PutSecret("login", v1.SecretTypeRegistry, map[string]string{"username": "another"})
	want(t, move(), "/login with other content")
	p.there.Delete("Secret", "login")

	power := func(on bool) {
		p.here.Simulate("a", func(c *simulation.Cluster) {
			c.Machines[p.here.Machines("a-w")[0].Annotations[v1.AnnotationID]].Stopped = !on
		})
		p.there.Restart()
	}
	power(false)
	want(t, move(), "stays where it was:\nmachine "+p.here.Names("a-w")[0]+": reach its agent")
	p.wantGone(p.there, "")
	power(true)
	p.wantManaged(p.here)

	if step, _ := p.moveFor(8); step != handover.Leave {
		t.Fatalf("the move is at %q", step)
	}
	p.here.Await("a", v1.ClusterPaused, "run it again, or with --abort")
	back := p.mover()
	back.From, back.To = back.To, back.From
	want(t, back.Move(t.Context(), p.here.Namespace, "a"), "is in another move")
	if output, code := p.slipway(p.here, "", "move", "a", "--abort", "--to-kubeconfig", p.there.Kubeconfig); code != 0 {
		t.Fatal(output)
	}
	p.wantGone(p.there, "")
	if p.wantManaged(p.here); p.here.State("a").Epoch != 1 {
		t.Error("the epoch has risen")
	}
}

func TestAnImportedClusterMovesOnlyToWhereItIsSeen(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case down.Load():
			w.WriteHeader(http.StatusInternalServerError)
		case strings.HasSuffix(r.URL.Path, "/nodes"):
			w.WriteHeader(http.StatusForbidden)
		default:
			_, _ = io.WriteString(w, `{"gitVersion": "v1.34.3"}`)
		}
	}))
	t.Cleanup(api.Close)
	p := &planes{t: t, here: testenv.New(t, nil)}
	p.there = p.here.Elsewhere()
	p.here.PutSecret("admin", v1.SecretTypeKubeconfig, map[string]string{
		v1.KubeconfigKey: "{clusters: [{name: c, cluster: {server: '" + api.URL + "'}}], contexts: [{name: c, context: {cluster: c}}]}",
	})
	p.here.Apply("Cluster", "a", "{engine: {driver: imported, credentialSecret: admin}}")
	p.here.Await("a", v1.ClusterReady, "")
	move := []string{"move", "--yes", "--all", "--reach-timeout=0", "--to-kubeconfig", p.there.Kubeconfig}
	if output, code := p.slipway(p.here, "y\n", "move", "--all", "--to-kubeconfig", p.there.Kubeconfig); code != 2 || !strings.Contains(output, "add --yes") {
		t.Fatal(code, output)
	}
	down.Store(true)
	if output, code := p.slipway(p.here, "", move...); code != 1 || !strings.Contains(output, "it is not ready") {
		t.Fatal(code, output)
	}
	down.Store(false)
	if output, code := p.slipway(p.here, "", move...); code != 0 {
		t.Fatal(output)
	}
	p.there.Await("a", v1.ClusterReady, "")
	p.wantGone(p.here, "a-orphaned-[0-9a-f]+ admin")
}
