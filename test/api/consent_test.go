package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func sized(replicas int, more string) string {
	return fmt.Sprintf("{controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: %d, machine: {driver: simulated}}], %s}", replicas, more)
}

func (s *site) become(spec string) {
	s.T.Helper()
	s.Apply("Cluster", "a", spec)
	s.Await("a", v1.ClusterReady, "")
	s.Settle()
}

func TestAChangeIsMadeOnlyIfItsPlanIsTheConfirmedOne(t *testing.T) {
	t.Parallel()
	const older = "version: v1.33.4"
	s := newSite(t)
	a := s.in + "/clusters/a"
	for _, c := range []struct{ method, path, body string }{
		{"POST", a + "/scale", `{"pool": "w", "replicas": 2}`},
		{"PUT", a, resource("Cluster", "a", sized(2, older))},
		{"POST", a + "/upgrade", `{"version": "v1.34.3"}`},
	} {
		send := func(query string) answer { return s.call(s.editor, c.method, c.path+query, c.body, "If-Match", "*") }
		s.become(sized(1, older))
		confirmed := parse[service.Plan](send("?dryRun=true").want(http.StatusOK))
		s.become(sized(3, older))
		generation := s.Cluster("a").Generation

		refusal := parse[wire.Failure](send("?plan=" + confirmed.ID).want(http.StatusConflict)).Error
		if refusal.Reason != wire.Conflict || refusal.Plan == nil || !refusal.Plan.Destructive || s.Cluster("a").Generation != generation {
			t.Fatalf("%s %s: %+v", c.method, c.path, refusal)
		}
		send("?plan=").want(http.StatusConflict)
		s.Patch("Cluster", "a", "status: {message: the status may move}", "status")
		send("?plan=" + refusal.Plan.ID).want(http.StatusOK)
		s.Await("a", v1.ClusterReady, "")
	}

	s.Apply("EtcdSnapshot", "kept", "{clusterName: a}")
	s.awaitSnapshot("kept")
	s.call(s.editor, "POST", a+"/snapshots/kept/restore?uid=another", "").want(http.StatusConflict)
	s.call(s.editor, "DELETE", a+"/snapshots/kept?uid=another", "").want(http.StatusConflict)
	generation := s.Cluster("a").Generation
	s.call(s.editor, "DELETE", fmt.Sprint(a, "?generation=", generation-1), "").want(http.StatusConflict)
	s.call(s.editor, "DELETE", s.in+"/hosts/h?discardData=true", "").want(http.StatusUnprocessableEntity)

	machine := s.Names("a-w")[0]
	s.Stop()
	s.call(s.editor, "DELETE", s.in+"/machines/"+machine+"?discardData=true", "").want(http.StatusAccepted)
	s.call(s.editor, "GET", s.in+"/machines/"+machine, "").want(http.StatusOK, v1.AnnotationDiscardData)
	s.call(s.editor, "DELETE", fmt.Sprint(a, "?generation=", generation), "").want(http.StatusAccepted)
}

func TestTheAPIStoresNoSpecThatPlanRefuses(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.become(sized(1, "version: v1.34.3"))
	put := func(query, more string) answer {
		return s.call(s.editor, "PUT", s.in+"/clusters/a"+query, resource("Cluster", "a", sized(1, more)), "If-Match", "*")
	}
	for field, more := range map[string]string{"spec.version": "version: v1.33.4", "spec.network": "network: {podCIDRs: [10.99.0.0/16]}"} {
		for _, query := range []string{"", "?dryRun=true"} {
			put(query, more).want(http.StatusUnprocessableEntity).blames(field)
		}
		// With an editor's own permissions there is no plan, since the state is in a Secret.
		s.says(2, resource("Cluster", "a", sized(1, more)), []string{"apply", "--yes", "-f", "-", "--kubeconfig", s.kubeconfigOf(s.editor)}, field)
	}
	s.says(2, resource("Cluster", "a", sized(0, "")), []string{"apply", "-f", "-", "--kubeconfig", s.kubeconfigOf(s.editor)}, "no complete plan", "--yes")
	s.call(s.editor, "POST", s.in+"/clusters/a/upgrade", `{"version": "v1.33.4"}`).want(http.StatusUnprocessableEntity).blames("version")
	if s.Cluster("a").Generation != 1 {
		t.Fatal("a refused spec was stored")
	}
	s.says(0, resource("Cluster", "b", "{engine: {driver: simulated}}"), []string{"apply", "-f", "-", "--kubeconfig", s.kubeconfigOf(s.editor)}, "created")
	s.says(0, "", []string{"scale", "a", "w", "--replicas", "2", "--wait", "--kubeconfig", s.kubeconfigOf(s.editor)}, "scaled")

	const waits = "registries: [{host: hub.example.com, credentialSecret: later}]"
	if plan := parse[service.Plan](put("?dryRun=true", waits).want(http.StatusOK)); !strings.Contains(plan.Problem, "later") || !plan.Destructive {
		t.Errorf("the plan of a spec that waits is %+v", plan)
	}
	put("", waits).want(http.StatusOK)
}

func TestTheScaleRouteWaitsForApproval(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.become(sized(1, "approval: Manual"))
	s.Patch("MachineDeployment", "a-w", "spec: {replicas: 2}", "scale")
	await.Nil(t, func() error {
		if nodes := s.Cluster("a").Status.Nodes; nodes == nil || nodes.Ready != 3 {
			return fmt.Errorf("nodes: %+v", nodes)
		}
		return nil
	})
	for _, replicas := range []int{1, 0} {
		s.call(s.editor, "POST", s.in+"/clusters/a/scale", fmt.Sprintf(`{"pool": "w", "replicas": %d}`, replicas)).want(http.StatusOK)
		s.Await("a", v1.ClusterUpdating, "slipway approve a")
		if s.Settle(); len(s.Names("a-w")) != 2 {
			t.Fatalf("without approval, the pool has %v", s.Names("a-w"))
		}
	}
}
