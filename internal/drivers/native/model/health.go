package model

import (
	"cmp"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// CrashLimit is how often in a row a process may exit before it counts as crash-looping.
	CrashLimit = 3
	// JoinTimeout is how long a new node may take to apply its node config.
	JoinTimeout = 15 * time.Minute
)

// CrashLooping is true of a process that exits at every start.
func CrashLooping(process agentapi.ProcessStatus) bool {
	return process.Crashes >= CrashLimit && !process.Healthy
}

// Trouble says what keeps a node's processes from being healthy, or returns "". It completes "waiting for".
func Trouble(status *agentapi.Status) string {
	for _, process := range status.Processes {
		switch {
		case process.Healthy:
		case process.Problem != "" && process.Crashes > 0:
			return process.Name + " to stay up: " + process.Problem
		case process.WaitingFor != "":
			return process.Name + " to start after " + process.WaitingFor
		default:
			return process.Name + " to be ready"
		}
	}
	return status.WaitingFor
}

// Problem says what is wrong with a machine according to its agent, or returns "". A worker's agent is not asked.
func Problem(n *Node) string {
	switch {
	case n.Lost():
		return "its instance is gone"
	case !n.Core():
		return ""
	case n.Status == nil && n.Result.Err != nil:
		return n.Result.Err.Error()
	case n.Status == nil:
		return "its agent does not answer"
	case n.Status.NodeConfigHash == "":
		return "it has no node config yet"
	case n.Status.Error != "":
		return n.Status.Error
	case Trouble(n.Status) != "":
		return "waiting for " + Trouble(n.Status)
	case n.Has(v1.RoleEtcd) && !n.EtcdUp():
		return "its etcd member has no quorum"
	case n.Etcd != nil && len(n.Etcd.Alarms) > 0:
		return "etcd has an alarm: " + n.Etcd.Alarms[0]
	}
	return ""
}

// AwaitSynced waits for the first of the machines that stays and does not run its node config yet.
func AwaitSynced(nodes Nodes) (out Outcome) {
	for _, n := range nodes {
		// Keys and versions must not move on without a deleted machine that still serves the cluster.
		lingers := n.Joined() && n.Member.Leaving && n.Serves()
		if n.Synced || !n.Staying() && !lingers {
			continue
		}
		switch {
		case n.Leaving():
			out.Blocked = true
			out.Wait(n.Name + " to leave")
		case n.Result.Err != nil || n.Member.Hold:
			out.Blocked = true
			obstacle := BlockedBy(n, "the change", n.Name+" to answer again, or its Machine to be deleted")
			out.Wait(out.Report(obstacle))
		default:
			out.Wait(n.Name + ": " + cmp.Or(n.Result.WaitingFor, "its turn"))
		}
		break
	}
	return out
}

// AwaitHealthy is the gate between two stages of an upgrade or a rotation. It waits for the machines
// to run their node configs, and then for the etcd and control-plane machines among them to be healthy.
func AwaitHealthy(nodes Nodes) Outcome {
	out := AwaitSynced(nodes)
	if !out.Done() {
		return out
	}
	if n := nodes.First(func(n *Node) bool { return n.Core() && n.Staying() && Problem(n) != "" }); n != nil {
		out.Blocked = true
		out.Wait(fmt.Sprintf("%s to be healthy: %s", n.Name, Problem(n)))
	}
	return out
}

// ConfigError is the failure of a node that has not come back after it was sent a node config.
type ConfigError struct{ Err error }

func (e ConfigError) Error() string { return e.Err.Error() }
func (e ConfigError) Unwrap() error { return e.Err }
