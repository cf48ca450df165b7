package native

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// versions are what one node runs.
type versions struct {
	// Version is that of the kubelet and all else but the control plane.
	Version string `json:"version,omitempty"`
	// Server is that of the control plane, if the node has one, and Emulated the minor version that it behaves as.
	Server   string `json:"server,omitempty"`
	Emulated string `json:"emulated,omitempty"`
}

// stage is how far an upgrade has come.
type stage string

// The stages of an upgrade, in order.
const (
	checking stage = "checks"
	saving   stage = "snapshot"
	// In the trial the new control plane behaves as the old minor version, so that every step can still be undone.
	trial  stage = "trial"
	commit stage = "control plane"
	nodes  stage = "nodes"
)

// upgrade is a change of version that is under way.
type upgrade struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Stage stage  `json:"stage"`
	// Snapshot names the one that is taken before it.
	Snapshot string `json:"snapshot"`
	// Drain is false if pods would have no other worker to go to.
	Drain bool `json:"drain,omitempty"`
	// Stalled is true while a check waits for something that may take long.
	Stalled bool `json:"stalled,omitempty"`
}

func minor(text string) uint {
	if parsed, err := version.ParseGeneric(text); err == nil {
		return parsed.Minor()
	}
	return 0
}

func (u *upgrade) goal() string {
	if u == nil {
		return ""
	}
	return u.To + string(u.Stage)
}

func (u *upgrade) stages() []stage {
	if minor(u.From) == minor(u.To) {
		return []stage{checking, saving, commit, nodes}
	}
	return []stage{checking, saving, trial, commit, nodes}
}

// final is true once an API server may have written data as the new minor version.
func (u *upgrade) final() bool {
	return u != nil && minor(u.From) != minor(u.To) && (u.Stage == commit || u.Stage == nodes)
}

func (c *cluster) wayBack() string {
	u := c.state.Upgrade
	restore := remedy.Command(c.request.Cluster.Namespace, "snapshot", "restore", c.request.Cluster.Name, u.Snapshot)
	return fmt.Sprintf("only `%s` goes back to %s, and that loses all writes since", restore, u.From)
}

func (c *cluster) admitVersion() error {
	wanted, runs, u := c.request.Config.Version, c.state.Version, c.state.Upgrade
	to, toErr := version.ParseSemantic(wanted)
	from, _ := version.ParseSemantic(runs)
	switch {
	case toErr != nil:
		return fmt.Errorf("spec.version: %w", toErr)
	case from == nil || c.request.Fallback:
	case u.final() && to.Minor() < minor(u.To):
		return fmt.Errorf("spec.version: the control plane has begun to run %s; %s", u.To, c.wayBack())
	case to.LessThan(from):
		return fmt.Errorf("spec.version: %s is older than %s, which runs; Kubernetes has no downgrade, and only the restore of a snapshot goes back", wanted, runs)
	case to.Minor() > from.Minor()+1:
		return fmt.Errorf("spec.version: %s skips a minor version after %s; go to v1.%d first", wanted, runs, from.Minor()+1)
	}
	return nil
}

// decideUpgrade starts an upgrade, redirects it, or gives it up while it can still be undone.
func (c *cluster) decideUpgrade() {
	s, wanted := c.state, c.request.Config.Version
	switch u := s.Upgrade; {
	case s.Version == "":
	case u.final() && (c.request.Fallback || wanted == u.To):
	case u.final():
		u.To, u.Stage = wanted, commit
	case wanted == s.Version, c.request.Fallback:
		s.Upgrade = nil
	case u == nil || u.To != wanted:
		s.Upgrade = &upgrade{
			From: s.Version, To: wanted, Stage: checking, Snapshot: snapshot.NewName(c.request.Cluster.Name+"-before-"+wanted, c.now),
			Drain: len(c.where(func(n *node) bool { return n.has(v1.RoleWorker) && n.staying() })) > 1,
		}
	}
}

// wantedVersions says what a node is to run now.
func (c *cluster) wantedVersions(n *node) (v versions) {
	u, frozen := c.state.Upgrade, c.request.Fallback
	switch {
	case u == nil:
		v = versions{Version: c.request.Config.Version, Server: c.request.Config.Version}
		if frozen {
			v.Version = cmp.Or(c.state.Version, v.Version)
			v.Server = v.Version
		}
	case frozen && n.Version != "":
		// An upgrade that cannot be undone stops where it is, and only the step that failed is put back.
		return n.versions
	case u.Stage == checking || u.Stage == saving:
		v = versions{Version: u.From, Server: u.From}
	case u.Stage == trial:
		v = versions{Version: u.From, Server: u.To, Emulated: fmt.Sprint("1.", minor(u.From))}
	case u.Stage == commit || frozen || n.member.Budget.Replace && n.Version == u.From:
		v = versions{Version: cmp.Or(n.Version, u.From), Server: u.To}
	default:
		v = versions{Version: u.To, Server: u.To}
	}
	if !n.has(v1.RoleControlPlane) {
		v.Server, v.Emulated = "", ""
	}
	return v
}

// drains is true if a node is emptied before it gets its next plan.
func (c *cluster) drains(n *node) bool {
	u := c.state.Upgrade
	return c.drainsForPin(n) || u != nil && u.Drain && !c.request.Fallback && n.has(v1.RoleWorker) && !n.member.Budget.NoDrain && n.Version != c.wantedVersions(n).Version
}
