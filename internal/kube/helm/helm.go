// Package helm installs, upgrades, rolls back and uninstalls Helm releases with Helm's SDK.
//
// A chart is a tenant's code, so the SDK runs in a confined child process. The child has no credential: it reaches its cluster through a proxy
// in the parent. Every action starts from the release's history in the cluster, so it can be killed at any point and run again.
package helm

import (
	"context"
	"time"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// Cluster runs Helm in one cluster.
type Cluster interface {
	// Latest returns a release's newest revision, or the zero value if there is no such release. It runs no tenant's code.
	Latest(ctx context.Context, release Ref) (Revision, error)
	// Run carries out a request. After an error nothing is known of the release. A failure of the chart is the result's Problem.
	// progress may be nil.
	Run(ctx context.Context, request Request, progress func(Progress)) (Result, error)
}

// Ref names a release.
type Ref struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Action is what a Request asks for.
type Action string

const (
	// Deploy installs or upgrades a release unless it has the request's inputs, and rolls back an upgrade that fails.
	// Without an archive it only does what needs no chart: it adopts rendered objects, and recovers from an interruption.
	Deploy Action = "deploy"
	// RollBack marks the revision with the request's inputs as failed, and rolls back to an earlier one.
	RollBack Action = "roll back"
	// Uninstall uninstalls a release, unless someone else has installed it.
	Uninstall Action = "uninstall"
	// Preview renders what Deploy would apply, or lists the hooks of Uninstall if there is no archive. It can change nothing.
	Preview Action = "preview"
)

// Request is one action on a release.
type Request struct {
	Action Action
	Ref
	Chart
	// Timeout limits each hook.
	Timeout time.Duration
	// TakeOver allows changing a release or objects that someone else has created.
	TakeOver bool
	// Reserved maps the keys of the objects that the release must neither apply nor delete to the reason.
	Reserved map[string]string
	// Leaving are the releases that are about to be uninstalled, whose objects may move into this one.
	Leaving []Ref
	// OfOthers maps the keys of the objects that the other releases of the spec have now to their names. Not even TakeOver takes those.
	OfOthers map[string]string
	// Previous is what was last known to be deployed, or nil.
	Previous *Deployed
	// To is the revision to roll back to, and Cause is the reason.
	To    int
	Cause string
}

// Chart is a chart with all that its templates get from the spec.
type Chart struct {
	// Inputs identifies all of it. It is stored with each revision.
	Inputs  string
	Archive []byte
	// Values are YAML files. The later ones override the earlier ones.
	Values [][]byte
	// APIVersions are added to those that the cluster serves.
	APIVersions []string
}

// Deployed describes the objects of a revision.
type Deployed struct {
	// Revision is 0 for objects that the first release of Slipway has rendered and applied, and that are no Helm release yet.
	Revision int `json:"revision,omitempty"`
	// Attempted is true if it had not finished applying them.
	Attempted bool `json:"attempted,omitempty"`
	// Inputs is empty if the revision is not from a spec, as after `helm upgrade`.
	Inputs string `json:"inputs,omitempty"`
	// Version is the chart's.
	Version string `json:"version,omitempty"`
	// Manifest has the objects as they are applied, with their namespaces and Helm's labels, and without hooks.
	Manifest string `json:"manifest,omitempty"`
}

// Result is the outcome of a Request. The values of the release's Secrets are masked in its messages and logs.
type Result struct {
	// Deployed is the revision that the cluster runs now, or nil.
	Deployed *Deployed
	// Rendered is what the request's chart was rendered to, if it got that far.
	Rendered *Rendered
	// Problem is nil if the action has succeeded.
	Problem *Problem
	Events  []drivers.Event
}

// Rendered is a revision that may not have been applied.
type Rendered struct {
	Deployed
	// Hooks are those that the action runs, in order.
	Hooks []Hook
	// CRDs are those of the chart's crds directory that the action applies.
	CRDs []workload.ObjectRef
	// Secrets are the values that a preview must mask: those of the Secrets among its objects and hooks, and of those that it has looked up.
	Secrets []string
}

// Hook is one object of a hook.
type Hook struct {
	Event  string
	Object workload.ObjectRef
}

// Problem says why an action has failed.
type Problem struct {
	Message string
	// Pod is set if the pod of a hook is the cause.
	Pod *workload.PodFault
	// Permanent is true if the same request would fail again, whatever changes in the cluster.
	Permanent bool
	// Foreign is true if only TakeOver would let the request through.
	Foreign bool
	// RolledBack is true if an upgrade had started, and has been rolled back.
	RolledBack bool
}

// Progress says what an action is doing.
type Progress struct {
	Message string
	// Pod is set while it waits for a hook whose pod is not running.
	Pod *workload.PodFault
}
