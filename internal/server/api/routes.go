package api

import (
	"cmp"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"time"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
)

// route is one operation. The router and the OpenAPI document are both made from these.
type route struct {
	method, path, id, summary string
	handle                    func(*call) error
	// query names its parameters.
	query []string
	// in and out are the bodies. A dry run gives a plan in place of out.
	in, out shape
	// status is that of a success, if it is not 200.
	status int
	// yaml lets the body be YAML.
	yaml bool
	// public takes no credential, audited is written to the audit log, and onLeader needs the agents.
	public, audited, onLeader bool
	maxBody                   int64
	timeout                   time.Duration
}

// shape is a Go type, or else the name of a schema that is taken from a CRD.
type shape struct {
	of   reflect.Type
	name string
}

func typed[T any]() shape { return shape{of: reflect.TypeFor[T]()} }

func (r route) success() int { return cmp.Or(r.status, http.StatusOK) }

var placeholder = regexp.MustCompile(`\{(\w+)\}`)

func (r route) pathParameters() (names []string) {
	for _, match := range placeholder.FindAllStringSubmatch(r.path, -1) {
		names = append(names, match[1])
	}
	return names
}

const (
	inNamespace = "/v1/namespaces/{namespace}"
	ofCluster   = inNamespace + "/clusters/{name}"
)

// planned are the parameters of a change that has a plan.
var planned = []string{"dryRun", "plan"}

// served are the kinds that have routes of their own.
var served = []resource{
	{kind: "Cluster", plural: "clusters", create: true, replace: true, remove: true},
	{kind: "ControlPlane", plural: "controlplanes"},
	{kind: "MachineDeployment", plural: "machinedeployments"},
	{kind: "Machine", plural: "machines", remove: true},
	{kind: "Host", plural: "hosts", create: true, replace: true, remove: true},
	{kind: "Operation", plural: "operations", remove: true},
	{kind: "Driver", plural: "drivers", global: true},
	{kind: "Setting", plural: "settings", global: true, replace: true},
}

func routes() []route {
	const get, post, remove = http.MethodGet, http.MethodPost, http.MethodDelete
	cluster := shape{name: "Cluster"}
	all := []route{
		{method: get, path: "/v1/openapi.json", id: "getOpenAPI", summary: "This document", handle: getOpenAPI, out: shape{name: "Object"}, public: true},
		{
			method: get, path: "/v1/session", id: "getSession", summary: "Who the caller is, or how to log in", handle: getSession,
			out: typed[wire.Session](), public: true,
		},
		{
			method: post, path: "/v1/session", id: "logIn", summary: "Start a browser's session", handle: logIn,
			in: typed[wire.Login](), out: typed[wire.Session](), public: true, audited: true, maxBody: maxLoginBody,
		},
		{
			method: remove, path: "/v1/session", id: "logOut", summary: "End the browser's session, on every replica", handle: logOut,
			out: typed[wire.Session](), public: true, audited: true,
		},
		{
			method: get, path: "/v1/namespaces", id: "listNamespaces", summary: "The namespaces in which the caller may list clusters",
			handle: listNamespaces, out: typed[wire.Namespaces](),
		},
		{
			method: get, path: inNamespace + "/rights", id: "getRights", summary: "What the caller may do in a namespace", handle: getRights,
			query: []string{"cluster"}, out: typed[wire.Rights](),
		},
		{
			method: get, path: "/v1/watch", id: "watch", summary: "Resources as they are, and then their changes, as server-sent events", handle: watch,
			query: []string{"resources", "namespace", "cluster", "labelSelector", "summary"}, out: shape{name: "Event"}, timeout: streamTimeout,
		},
		{
			method: post, path: inNamespace + "/validate", id: "validate",
			summary: "Check resources, and return them as JSON; nothing is read or stored", handle: validate,
			in: shape{name: "Object"}, yaml: true, out: shape{name: "ObjectList"},
		},
		{
			method: post, path: inNamespace + "/plan", id: "plan",
			summary: "What applying some files would do; needs get on clusters/plan and on the resources", handle: planFiles,
			in: typed[wire.PlanRequest](), yaml: true, out: typed[service.Plan](), maxBody: maxPlanBody, timeout: 2 * requestTimeout,
		},
		{
			method: post, path: inNamespace + "/credentials", id: "createCredential",
			summary: "Store a Secret for a spec to name; no route reads it back", handle: createCredential,
			in: typed[wire.Credential](), out: typed[wire.Credential](), status: http.StatusCreated, audited: true,
		},
		{
			method: get, path: ofCluster + "/why", id: "explainCluster", summary: "The root cause of a cluster's trouble; needs get on clusters/why",
			handle: withCluster(explain), out: typed[why.Report](), onLeader: true,
		},
		{
			method: get, path: ofCluster + "/timeline", id: "getTimeline", summary: "What has happened to a cluster lately",
			handle: withCluster(getTimeline), out: typed[wire.Timeline](),
		},
		{
			method: get, path: ofCluster + "/machines/{machine}/logs", id: "getLogs",
			summary: "A machine's processes, and the log of one; needs get on clusters/logs", handle: withCluster(getLogs),
			query: []string{"process", "tail"}, out: typed[service.Logs](), onLeader: true,
		},
		{
			method: post, path: ofCluster + "/kubeconfig", id: "createKubeconfig",
			summary: "A kubeconfig with a certificate in the caller's name; needs create on clusters/kubeconfig", handle: withCluster(getKubeconfig),
			in: typed[wire.KubeconfigRequest](), out: typed[wire.Kubeconfig](), audited: true,
		},
		{
			method: post, path: ofCluster + "/scale", id: "scaleCluster", summary: "Change the size of a pool or a control plane",
			handle: withCluster(scale), query: planned, in: typed[wire.Scale](), out: cluster, audited: true,
		},
		{
			method: post, path: ofCluster + "/upgrade", id: "upgradeCluster", summary: "Upgrade or refresh a cluster", handle: withCluster(upgrade),
			query: planned, in: typed[wire.Upgrade](), out: cluster, audited: true,
		},
		{
			method: post, path: ofCluster + "/approve", id: "approveCluster", summary: "Approve a cluster's pending plan",
			handle: withCluster(approve), in: typed[wire.Approval](), out: cluster, audited: true,
		},
		{
			method: post, path: ofCluster + "/retry", id: "retryCluster", summary: "Retry everything that has failed now", handle: withCluster(retry),
			out: cluster, audited: true,
		},
		{
			method: get, path: ofCluster + "/snapshots", id: "listSnapshots", summary: "A cluster's snapshots, oldest first",
			handle: withCluster(listSnapshots), out: shape{name: "EtcdSnapshotList"},
		},
		{
			method: post, path: ofCluster + "/snapshots", id: "createSnapshot", summary: "Take a snapshot", handle: withCluster(createSnapshot),
			in: typed[wire.SnapshotRequest](), out: shape{name: "EtcdSnapshot"}, status: http.StatusAccepted, audited: true,
		},
		{
			method: remove, path: ofCluster + "/snapshots/{snapshot}", id: "deleteSnapshot",
			summary: "Delete every copy of a snapshot", handle: withCluster(deleteSnapshot),
			query: []string{"uid"}, out: shape{name: "EtcdSnapshot"}, status: http.StatusAccepted, audited: true,
		},
		{
			method: post, path: ofCluster + "/snapshots/{snapshot}/restore", id: "restoreSnapshot",
			summary: "Restore a cluster from a snapshot; all writes since are lost", handle: withCluster(restoreSnapshot),
			query: []string{"uid"}, out: shape{name: "Operation"}, status: http.StatusAccepted, audited: true,
		},
	}
	for _, r := range served {
		all = slices.Concat(all, r.routes())
	}
	return all
}

// parameters describes those of queries.
var parameters = map[string]struct{ kind, description string }{
	"dryRun":     {"boolean", "Change nothing, and answer with the plan."},
	"plan":       {"string", "The id of the plan that was confirmed. If the change has another plan by now, it is refused with 409 and the new plan."},
	"generation": {"integer", "Only if its spec still has this metadata.generation."},
	"discardData": {"boolean", "Delete a machine even if PersistentVolumes on its node are still claimed, " +
		"which destroys their data, or a cluster without a last snapshot."},
	"abandon":       {"boolean", "End the deletion even if a driver cannot confirm it."},
	"uid":           {"string", "Only if it still is the object with this metadata.uid."},
	"limit":         {"integer", "The most items to a page: 100 if left out, and up to 1000."},
	"continue":      {"string", "The continue of the page before."},
	"labelSelector": {"string", "As in kubectl."},
	"search":        {"string", "Words, each of which is in the namespace, the name, a label, the phase, the version or the driver."},
	"phase":         {"string", "Only those with this status.phase."},
	"condition":     {"string", "Only those whose condition of this type is True, such as NeedsAttention for clusters or Maintenance for machines."},
	"version":       {"string", "Only those with this status.version."},
	"driver":        {"string", "Only those that have this driver."},
	"cluster":       {"string", "Only this cluster, and what belongs to it."},
	"namespace":     {"string", "Only this namespace. If left out, all that the caller may see."},
	"resources":     {"string", "Plurals with commas between, such as clusters,machines,etcdsnapshots. clusters if left out."},
	"summary":       {"boolean", "Leave out annotations, spec and the long parts of status."},
	"process":       {"string", "The process whose log to read."},
	"tail":          {"integer", "How many of its last lines: 200 if left out, and up to 10000."},
}
