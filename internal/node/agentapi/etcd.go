package agentapi

import (
	"slices"
	"strings"
)

// isNoSpace parses an alarm from etcd's status, which is text such as "memberID:1 alarm:NOSPACE".
func isNoSpace(alarm string) bool { return strings.Contains(alarm, "NOSPACE") }

// NoSpace reports whether etcd refuses writes because some member has reached its quota.
func (s EtcdStatus) NoSpace() bool { return slices.ContainsFunc(s.Alarms, isNoSpace) }

// OtherAlarms returns the alarms that are not about the quota.
func (s EtcdStatus) OtherAlarms() []string {
	return slices.DeleteFunc(slices.Clone(s.Alarms), isNoSpace)
}

// EtcdAction is what an EtcdRequest asks for.
type EtcdAction string

// The actions. Each returns the resulting status, and succeeds if it has already been done.
const (
	EtcdGetStatus  EtcdAction = "status"
	EtcdAddLearner EtcdAction = "add-learner"
	EtcdPromote    EtcdAction = "promote"
	EtcdRemove     EtcdAction = "remove"
	// EtcdMoveLeader must be sent to the leader's own agent.
	EtcdMoveLeader EtcdAction = "move-leader"
	// EtcdDefragment is for the host's own member, and EtcdDisarm clears all alarms.
	EtcdDefragment EtcdAction = "defragment"
	EtcdDisarm     EtcdAction = "disarm"
	// EtcdCompact discards all history before the current revision. Only an agent that reports a Revision supports it.
	EtcdCompact EtcdAction = "compact"
)

// EtcdRequest is one call to a host's etcd member.
type EtcdRequest struct {
	Action EtcdAction `json:"action"`
	// PeerURL names the learner to add.
	PeerURL string `json:"peerURL,omitempty"`
	// MemberID names the member to promote, remove or make leader.
	MemberID uint64 `json:"memberID,omitempty,string"`
}

// EtcdStatus is one member's view of etcd.
type EtcdStatus struct {
	ClusterID     uint64   `json:"clusterID,string"`
	MemberID      uint64   `json:"memberID,string"`
	LeaderID      uint64   `json:"leaderID,string"`
	DatabaseBytes int64    `json:"databaseBytes,omitempty"`
	Alarms        []string `json:"alarms,omitempty"`
	Version       string   `json:"version,omitempty"`
	Learner       bool     `json:"learner,omitempty"`
	// InUseBytes is the part of the database that a defragmentation would keep, and QuotaBytes is negative
	// if the member has no quota. Agents of the first release report neither, and no Revision.
	InUseBytes int64 `json:"inUseBytes,omitempty"`
	QuotaBytes int64 `json:"quotaBytes,omitempty"`
	Revision   int64 `json:"revision,omitempty"`
	// Healthy is true if this member is a voter and has just served a linearizable read.
	Healthy bool `json:"healthy,omitempty"`
	// Members is set only if Healthy, so that it is never out of date.
	Members []EtcdMember `json:"members,omitempty"`
}

// EtcdMember is one entry of etcd's membership.
type EtcdMember struct {
	ID uint64 `json:"id,string"`
	// Name is empty until the member has started.
	Name    string `json:"name,omitempty"`
	PeerURL string `json:"peerURL"`
	Learner bool   `json:"learner,omitempty"`
}
