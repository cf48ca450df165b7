package model

import (
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/kube/health"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Stage is how far an upgrade or a restore has come.
type Stage string

// The stages of an upgrade, in order.
const (
	UpgradeChecks   Stage = "checks"
	UpgradeSnapshot Stage = "snapshot"
	// In UpgradeTrial the new control plane emulates the old minor version, so that every step can still be rolled back.
	UpgradeTrial        Stage = "trial"
	UpgradeControlPlane Stage = "control plane"
	UpgradeNodes        Stage = "nodes"
)

// Upgrade is a change of the Kubernetes version that is in progress.
type Upgrade struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Stage Stage  `json:"stage"`
	// Snapshot names the snapshot that is taken before it.
	Snapshot string `json:"snapshot"`
	// Drain is false if pods would have no other worker to go to.
	Drain bool `json:"drain,omitempty"`
	// Stalled is true while a check waits for something that may take long.
	Stalled bool `json:"stalled,omitempty"`
}

// Minor returns the minor part of a version, or 0 if it does not parse.
func Minor(text string) uint {
	if parsed, err := version.ParseGeneric(text); err == nil {
		return parsed.Minor()
	}
	return 0
}

// Goal identifies the upgrade and its stage. It is empty if there is no upgrade.
func (u *Upgrade) Goal() string {
	if u == nil {
		return ""
	}
	return u.To + string(u.Stage)
}

// Irreversible is true once an API server may have written data as the new minor version.
func (u *Upgrade) Irreversible() bool {
	return u != nil && Minor(u.From) != Minor(u.To) && (u.Stage == UpgradeControlPlane || u.Stage == UpgradeNodes)
}

// preparing is true in the stages that change nothing on the nodes.
func (u *Upgrade) preparing() bool { return u.Stage == UpgradeChecks || u.Stage == UpgradeSnapshot }

// Safeguard is the snapshot that is taken before another build of etcd touches the data.
type Safeguard struct {
	Snapshot string `json:"snapshot"`
	Taken    bool   `json:"taken,omitempty"`
}

// The stages of a restore, in order. Nothing is stopped in the first.
const (
	RestoreGathering Stage = "machines"
	RestoreStopping  Stage = "stop"
	RestoreWiping    Stage = "data"
	RestoreStarting  Stage = "start"
)

// Restore is the restore of a snapshot that is in progress.
type Restore struct {
	ID       string            `json:"id"`
	Stage    Stage             `json:"stage"`
	Snapshot snapshot.Manifest `json:"snapshot"`
	// Seed is the ID of the machine whose etcd member gets the data. The others join it, as new members would.
	Seed string `json:"seed,omitempty"`
	// Seeded is true if root on that machine has already restored the data there.
	Seeded bool `json:"seeded,omitempty"`
	// Copied is true once the seed has the snapshot.
	Copied bool `json:"copied,omitempty"`
	// Before is the snapshot of the data that is replaced.
	Before *RestoreBackup `json:"before,omitempty"`
	// Gate counts the probes of the restored cluster.
	Gate health.Gate `json:"gate,omitzero"`
}

// RestoreBackup is the snapshot of the data that a restore replaces.
type RestoreBackup struct {
	Name string `json:"name"`
	// Failures counts the attempts that have failed, and Problem is why the last one did.
	Failures int    `json:"failures,omitempty"`
	Problem  string `json:"problem,omitempty"`
	// Settled is true once it has been taken or given up. Complete is true if it came from a member with a quorum.
	Settled  bool `json:"settled,omitempty"`
	Complete bool `json:"complete,omitempty"`
}

// Rotation is a change of keys or certificates that is in progress.
type Rotation struct {
	ID   string   `json:"id"`
	Keys []v1.Key `json:"keys,omitempty"`
	// Phase is the one that the nodes are being brought to.
	Phase string `json:"phase"`
	// Since is when the nodes had all reached it, and From where the rewriting of Secrets continues.
	Since time.Time `json:"since,omitzero"`
	From  string    `json:"from,omitempty"`
}

// Verification is what is known of whether a change works. It exists from before the change's first effect until it is applied or rolled back.
type Verification struct {
	health.Gate
	// Config is the digest of the configuration that is being applied.
	Config string `json:"config"`
	// Token was issued before the change.
	Token health.Token `json:"token,omitzero"`
	// LookupNode is the first machine on which a process that pods need changes, until a new pod there has been checked.
	LookupNode string `json:"lookupNode,omitempty"`
	// Pending is true if something has changed since the last probe.
	Pending bool `json:"pending,omitempty"`
	// DNS is the digest of the DNS configuration that has been tried.
	DNS   string      `json:"dns,omitempty"`
	Stage StageProofs `json:"stage,omitzero"`
	// PIDs are those that each changed process of the node being verified has had.
	PIDs map[string][]int `json:"pids,omitempty"`
}

// StageProofs is what needs verifying only once in a change, or in each stage of an upgrade.
type StageProofs struct {
	Goal string `json:"goal,omitempty"`
	// Led lists the processes that have worked as leaders.
	Led    []string `json:"led,omitempty"`
	Worker bool     `json:"worker,omitempty"`
}
