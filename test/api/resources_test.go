package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAnUpdateMeetsAConflictOnlyWhenSomeoneHasEdited(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Stop()
	at := s.in + "/clusters/a"
	created := s.call(s.editor, "POST", s.in+"/clusters", resource("Cluster", "a", small)).want(http.StatusCreated)
	s.call(s.editor, "POST", s.in+"/clusters", resource("Cluster", "a", small)).want(http.StatusConflict, "AlreadyExists").blames("metadata.name")
	s.Start()
	id := s.Await("a", v1.ClusterReady, "").Annotations[v1.AnnotationID]

	edit := func(replicas int) string {
		return resource("Cluster", "a", strings.Replace(small, "replicas: 1", fmt.Sprint("replicas: ", replicas), 1))
	}
	s.call(s.editor, "PUT", at, edit(2)).want(http.StatusPreconditionRequired)
	s.call(s.editor, "PUT", at, created.body).want(http.StatusConflict, `"Conflict"`)
	s.call(s.editor, "PUT", at+"?dryRun=true", edit(5), "If-Match", created.header.Get("ETag")).want(http.StatusOK, "needs 5", "!takeovers")
	s.call(s.editor, "PUT", at, edit(2), "If-Match", created.header.Get("ETag")).want(http.StatusOK)
	s.call(s.editor, "PUT", at, edit(3), "If-Match", created.header.Get("ETag")).want(http.StatusConflict, `"Conflict"`)
	if now := s.Await("a", v1.ClusterReady, ""); *now.Spec.Pools[0].Replicas != 2 || now.Annotations[v1.AnnotationID] != id || len(now.Finalizers) == 0 {
		t.Errorf("want 2 replicas, the ID %s and the finalizer: %+v", id, now)
	}

	s.Stop()
	read := s.call(s.editor, "GET", at, "")
	cluster := parse[v1.Cluster](read)
	cluster.Labels, cluster.Spec.DeletionProtection = map[string]string{"team": "web"}, true
	text, _ := json.Marshal(cluster)
	read = s.call(s.editor, "PUT", at, string(text)).want(http.StatusOK, `"team":"web"`)
	s.Patch("Cluster", "a", "metadata: {labels: {team: data}}")
	s.call(s.editor, "PUT", at, edit(2), "If-Match", read.header.Get("ETag")).want(http.StatusConflict)
	s.call(s.editor, "DELETE", at, "").want(http.StatusConflict, "deletionProtection")
	s.Patch("Cluster", "a", "spec: {deletionProtection: false}")
	s.call(s.editor, "DELETE", at+"?uid=another", "").want(http.StatusConflict)
}

func TestListsArePagedAndFilteredAcrossTheCallersNamespaces(t *testing.T) {
	t.Parallel()
	s, other, foreign := newSite(t), testenv.Namespace(t), testenv.Namespace(t)
	s.Stop()
	var want []string
	member(s.Env, other.Namespace, "viewer")
	subjects := fmt.Appendf(nil, `{"subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": %q}]}`, s.Namespace)
	_, err := s.API.Kube.RbacV1().RoleBindings(other.Namespace).Patch(t.Context(), "viewer", "application/merge-patch+json", subjects, metav1.PatchOptions{})
	s.Must(err)
	awaitRight(s.Env, clientWith(s.Env, s.viewer), service.On("list", "hosts"), other.Namespace)
	// One namespace has more than the API reads at a time.
	for e, count := range map[*testenv.Env]int{s.Env: 520, other: 7, foreign: 1} {
		for i := range count {
			host := &v1.Host{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("h", i), Labels: map[string]string{"rack": fmt.Sprint("r", i%100)}}}
			host.Spec.Address = "192.0.2.1"
			_, err := e.API.Hosts(e.Namespace).Create(t.Context(), host, metav1.CreateOptions{})
			if s.Must(err); e != foreign {
				want = append(want, e.Namespace+"/"+host.Name)
			}
		}
	}
	list := func(query string, limit int) (names []string) {
		for next := ""; ; {
			page := parse[struct {
				Items    []v1.Host
				Continue string
			}](s.call(s.viewer, "GET", fmt.Sprintf("/v1/hosts?limit=%d&continue=%s%s", limit, next, query), "").want(http.StatusOK))
			for _, host := range page.Items {
				names = append(names, host.Namespace+"/"+host.Name)
			}
			if next = page.Continue; next == "" {
				return names
			} else if len(page.Items) != limit {
				t.Errorf("a page that is not the last has %d items", len(page.Items))
			}
		}
	}
	slices.Sort(want)
	if got := list("", 250); !slices.Equal(got, want) {
		t.Errorf("the pages have %d hosts, want %d in order", len(got), len(want))
	}
	for query, count := range map[string]int{"&labelSelector=rack%3Dr3": 7, "&search=RACK%3Dr99+h": 5, "&search=nothing": 0} {
		if got := list(query, 4); len(got) != count {
			t.Errorf("%s: want %d hosts, got %v", query, count, got)
		}
	}
}

func TestTheStreamTellsOfChanges(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	response, err := s.http.Do(s.request(s.viewer, "GET", "/v1/watch?summary=true", ""))
	s.Must(err)
	defer func() { _ = response.Body.Close() }()
	next := s.events(response.Body)
	next(`"synced"`)
	s.Apply("Cluster", "a", small)
	if seen := next(`"phase":"Ready"`); strings.Contains(seen, "caCert") || strings.Contains(seen, `"spec"`) {
		t.Errorf("a summary has it all:\n%s", seen)
	}
	s.call(s.viewer, "GET", s.in+"/clusters?phase=ready&driver=native", "").want(http.StatusOK, `"name":"a"`)
	s.call(s.viewer, "GET", s.in+"/clusters?phase=Failed", "").want(http.StatusOK, `"items":[]`)
	s.Delete("Cluster", "a")
	next(`"type":"delete"`)

	for open := 1; ; open++ {
		response, err := s.http.Do(s.request(s.viewer, "GET", "/v1/watch", ""))
		s.Must(err)
		defer func() { _ = response.Body.Close() }()
		if want := map[bool]int{true: http.StatusTooManyRequests, false: http.StatusOK}[open == 16]; response.StatusCode != want {
			t.Fatalf("with %d streams open, another gets %s", open, response.Status)
		} else if open == 16 {
			break
		}
	}
}

func TestBadRequestsAreRefusedInOneShapeThatNamesTheField(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Apply("Cluster", "a", small)
	s.Await("a", v1.ClusterReady, "")
	clusters, a, asJSON := s.in+"/clusters", s.in+"/clusters/a", []string{"Content-Type", "application/json"}
	for _, c := range []struct {
		method, path, body string
		status             int
		field, want        string
		headers            []string
	}{
		{
			"POST", clusters, resource("Cluster", "b", "{controlPlane: {replicas: 2, machine: {driver: simulated}}}"), 422,
			"spec.controlPlane.replicas", `"line":4`, nil,
		},
		{"POST", clusters, resource("Cluster", "b", "{engine: {driver: simulated, config: {delay: soon}}}"), 422, "spec.engine.config.delay", "", nil},
		{"POST", clusters, resource("Cluster", "b", "{pols: []}"), 422, "spec.pols", "did you mean", nil},
		{"POST", clusters, resource("Host", "b", "{address: x, credentialSecret: k}"), 422, "kind", "", nil},
		{"POST", clusters, resource("Cluster", "b, namespace: default", small), 422, "metadata.namespace", "", nil},
		{"POST", clusters, resource("Cluster", "b", small) + "---\n" + resource("Cluster", "c", small), 422, "", "takes one resource", nil},
		{"POST", clusters, "", 422, "", "holds no resource", nil},
		{"POST", clusters, resource("Cluster", "b", "{}\nstatus: "+strings.Repeat("[", 100)+strings.Repeat("]", 100)), 422, "", "nested deeper", nil},
		{"POST", clusters, strings.Repeat("#", 2<<20+1), 413, "", "limit", nil},
		{"POST", clusters, "name=b", 415, "", "application/yaml", []string{"Content-Type", "application/x-www-form-urlencoded"}},
		{"POST", clusters + "?dryrun=true", resource("Cluster", "b", small), 422, "dryrun", "dryRun", nil},
		{"POST", clusters + "?dryRun", resource("Cluster", "b", small), 422, "dryRun", "", nil},
		{"POST", clusters + "?dryRun=%zz", resource("Cluster", "b", small), 400, "", "query", nil},
		{"DELETE", a + "?dryRun=true", "", 422, "dryRun", "unknown parameter", nil},
		{"PUT", a, resource("Cluster", "b", small), 422, "metadata.name", "", nil},
		{"PUT", a, resource("Cluster", "a", "{engine: {driver: simulated}}"), 422, "spec.engine.driver", "cannot change", []string{"If-Match", "*"}},
		{"POST", a + "/scale", `{"pool": "control-plane", "replicas": 2}`, 422, "replicas", "must be odd", nil},
		{"POST", a + "/scale", `{"pool": "w"}`, 422, "replicas", "is missing", nil},
		{"POST", a + "/scale", `{"pool": "w", "replicas": "2"}`, 422, "replicas", "integer", nil},
		{"POST", a + "/scale", `{"pool": "w", "replicas": 2, "replicas": 3}`, 422, "replicas", "twice", nil},
		{"POST", a + "/scale", `{"pool": "x", "replicas": 2}`, 422, "pool", "", nil},
		{"POST", a + "/scale", `{"pool": `, 400, "", "not JSON", asJSON},
		{"POST", a + "/scale", strings.Repeat("[", 100_000), 400, "", "not JSON", asJSON},
		{"POST", a + "/upgrade", `{"version": "v1.32.3"}`, 422, "version", "", nil},
		{"POST", a + "/upgrade", `{"version": 1.35}`, 422, "version", "string", nil},
		{"POST", a + "/kubeconfig", `{"tll": "1h"}`, 422, "tll", "", nil},
		{"POST", a + "/kubeconfig", `{"ttl": "0s"}`, 422, "ttl", "", nil},
		{"POST", a + "/snapshots", `{"name": "../x"}`, 422, "name", "", nil},
		{"POST", s.in + "/credentials", `{"name": "a-state", "type": "slipway.dev/state", "data": {"a": "b"}}`, 422, "type", "", nil},
		{"POST", s.in + "/credentials", `{"name": "k", "type": "slipway.dev/ssh", "data": {"privateKey": "b"}}`, 422, "data", "", nil},
		{"GET", a + "/machines/" + s.Names("a-w")[0] + "/logs?process=../../shadow", "", 422, "process", "", nil},
		{"GET", clusters + "?limit=0", "", 422, "limit", "", nil},
		{"GET", clusters + "?continue=x", "", 422, "continue", "", nil},
		{"GET", clusters + "?labelSelector=a%3D%3D%3D", "", 422, "labelSelector", "", nil},
		{"GET", "/v1/watch?resources=secrets", "", 422, "resources", "", nil},
		{"GET", clusters + "/a%2Fstatus", "", 422, "name", "", nil},
		{"GET", clusters + "/nope/why", "", 404, "", "there is no cluster", nil},
		{"GET", "/v1/nothing", "", 404, "", "openapi.json", nil},
		{"PATCH", a, "{}", 405, "", "GET, PUT, DELETE", nil},
		{"GET", a, "", 421, "", "--api-host", []string{"Host", "rebound.test"}},
		{"GET", "/", "", 421, "", "--api-host", []string{"Host", "rebound.test"}},
		{"POST", a + "/retry", "", 403, "", "another origin", []string{"Sec-Fetch-Site", "cross-site"}},
		{"POST", a + "/retry", "", 403, "", "another origin", []string{"Origin", "https://elsewhere.test"}},
		{"GET", a, "", 401, "", "does not accept", []string{"Authorization", "Bearer wrong"}},
	} {
		got := s.call(s.editor, c.method, c.path, c.body, c.headers...)
		if e := parse[wire.Failure](got).Error; got.status != c.status || e.Status != c.status || e.Reason == "" || !strings.Contains(got.body, c.want) {
			t.Errorf("%s %s %.80s: want %d with %q; got %d: %.500s", c.method, c.path, c.body, c.status, c.want, got.status, got.body)
		} else if c.field != "" {
			got.blames(c.field)
		}
	}
	s.call(s.editor, "GET", clusters, "").want(http.StatusOK, `!"name":"b"`)
	if s.Cluster("a").Generation != 1 {
		t.Error("a request that was refused has changed the cluster")
	}

	// What editors do to a file is no fault.
	saved := "\ufeff---\r\n---\r\n" + strings.ReplaceAll(resource("Cluster", "b, labels: {track: 1.10}", "{engine: {driver: simulated}}"), "\n", "\r\n")
	s.call(s.editor, "POST", clusters, saved).want(http.StatusCreated, `"track":"1.10"`)
	s.call(s.editor, "POST", a+"/scale?dryRun=true", "\ufeff{\"pool\": \"w\",\r\n\"replicas\": 2}", asJSON...).want(http.StatusOK)

	for sent := 0; ; sent++ {
		if got := s.call(s.viewer, "GET", s.in+"/clusters?limit=0", ""); got.status == http.StatusTooManyRequests &&
			got.header.Get("Retry-After") != "" && sent >= 200 {
			break
		} else if got.want(http.StatusUnprocessableEntity); sent > 20_000 {
			t.Fatal("no rate is too high")
		}
	}
	s.call(s.editor, "GET", a, "").want(http.StatusOK)
}

func TestAScaleThatIsRepeatedStillWaitsForApproval(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Apply("Cluster", "a", strings.Replace(small, "{", "{approval: Manual, ", 1))
	s.Await("a", v1.ClusterReady, "")
	for range 2 {
		s.call(s.editor, "POST", s.in+"/clusters/a/scale", `{"pool": "w", "replicas": 0}`).want(http.StatusOK)
		s.Await("a", v1.ClusterUpdating, "slipway approve")
	}
	s.call(s.viewer, "GET", s.in+"/machinedeployments/a-w", "").want(http.StatusOK, `"replicas":1,`, `!"replicas":0`)
}

func TestAnUpdateBringsBackNoLabelOfSlipwaysOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Stop()
	s.Apply("Host", "h", "{address: 192.0.2.1, credentialSecret: key}")
	s.Patch("Host", "h", "metadata: {labels: {slipway.dev/machine: gone}}")
	read := s.call(s.editor, "GET", s.in+"/hosts/h", "").want(http.StatusOK, `"gone"`)
	s.Patch("Host", "h", "metadata: {labels: {slipway.dev/machine: null}}")
	s.call(s.editor, "PUT", s.in+"/hosts/h", read.body, "If-Match", read.header.Get("ETag")).want(http.StatusOK, `!"gone"`)
}

func TestThePlansFilesShareOneLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// Each is a quarter of a million values with its aliases written out.
	status := "{}\nstatus: {a: &a [" + strings.Repeat("1,", 500) + "], b: [" + strings.Repeat("*a,", 500) + "]}"
	var ask wire.PlanRequest
	for i := range 10 {
		ask.Files = append(ask.Files, wire.File{Content: resource("Cluster", fmt.Sprint("c", i), status)})
	}
	body, _ := json.Marshal(ask)
	s.call(s.viewer, "POST", s.in+"/plan", string(body)).want(http.StatusUnprocessableEntity, "past the limit")
}
