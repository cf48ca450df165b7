// Package nativefake builds the clusters, nodes, agents and API clients on which the native engine's phases are tested.
package nativefake

import (
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Version is the one that the clusters run, and ClusterID their ID.
const (
	Version   = "v1.33.1"
	ClusterID = "id"
)

// Now is the time of every step.
var Now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// Trait changes a node.
type Trait = func(*model.Node)

// Server returns a healthy machine with etcd and the control plane, changed by the traits.
func Server(name string, traits ...Trait) *model.Node {
	n := node(name, []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}, nodeconfig.Etcd, nodeconfig.APIServer, nodeconfig.Scheduler)
	n.EtcdVoted, n.EtcdPeers = true, "peers"
	n.Server = Version
	n.Status.HasEtcdData = true
	n.Etcd = &agentapi.EtcdStatus{Healthy: true, ClusterID: 1}
	return with(n, traits)
}

// Worker returns a healthy worker, changed by the traits.
func Worker(name string, traits ...Trait) *model.Node {
	return with(node(name, []v1.Role{v1.RoleWorker}, nodeconfig.Kubelet), traits)
}

func node(name string, roles []v1.Role, processes ...string) *model.Node {
	n := &model.Node{
		NodeState: &model.NodeState{
			Name: name, Address: name, Roles: roles, Shape: "shape", Synced: true, Versions: model.Versions{Version: Version},
			Facts: &agentapi.Facts{Arch: "amd64"}, IssuedAt: Now, Lifetime: 365 * 24 * time.Hour, Expires: Now.AddDate(1, 0, 0),
		},
		Member: drivers.Member{Driver: "fake", Budget: drivers.Budget{MaxUnavailable: 1}},
		Status: &agentapi.Status{Applied: true, NodeConfigHash: "old", FreeBytes: 1 << 40, EncryptsSnapshots: true},
	}
	n.Member.Ref = drivers.Ref{Namespace: "shop", Name: name, ID: name}
	n.Member.Roles = roles
	for _, process := range processes {
		n.Status.Processes = append(n.Status.Processes, agentapi.ProcessStatus{Name: process, PID: 1, Healthy: true})
	}
	return n
}

func with(n *model.Node, traits []Trait) *model.Node {
	for _, apply := range traits {
		apply(n)
	}
	return n
}

// Deleted is the trait of a machine whose Machine is being deleted, and that may leave.
func Deleted(n *model.Node) { n.Member.Leaving, n.Member.Drained = true, true }

// Joining is the trait of a machine on which no node config has worked yet.
func Joining(n *model.Node) { n.Shape, n.Synced, n.EtcdVoted = "", false, false }

// Unsynced is the trait of a machine that is not known to have its node config.
func Unsynced(n *model.Node) { n.Synced = false }

// Silent is the trait of a machine whose agent does not answer.
func Silent(n *model.Node) { n.Status, n.Etcd = nil, nil }

// Outdated is the trait of a machine whose new node config restarts something.
func Outdated(n *model.Node) {
	n.Config, n.ConfigShape = &nodeconfig.Config{}, "new shape"
	n.Synced = false
}

// DeadEtcd is the trait of a machine whose etcd member and API server are down.
func DeadEtcd(n *model.Node) {
	n.Etcd = nil
	Down(nodeconfig.Etcd, nodeconfig.APIServer)(n)
}

// Down is the trait of a machine on which some processes are unhealthy.
func Down(names ...string) Trait {
	return func(n *model.Node) {
		for i, process := range n.Status.Processes {
			if slices.Contains(names, process.Name) {
				n.Status.Processes[i].Healthy, n.Status.Processes[i].Problem = false, "it is down"
			}
		}
	}
}

// Cluster returns a running cluster. Its voters are etcd's members, numbered from 1 in order, and the first leads.
// Each node gets an Agent that writes to the returned Calls.
func Cluster(nodes ...*model.Node) (*model.Cluster, *Calls) {
	state, _ := model.ReadState(nil)
	state.Version, state.EtcdID, state.Serving = Version, 1, true
	c := &model.Cluster{State: state, Now: Now, Nodes: nodes}
	c.Request.Cluster = drivers.Ref{Namespace: "shop", Name: "a", ID: ClusterID}
	c.Request.Config.Version = Version
	c.Request.Initialized = true
	calls := &Calls{}
	var members []agentapi.EtcdMember
	for i, n := range nodes {
		if n.EtcdVoted {
			members = append(members, agentapi.EtcdMember{ID: uint64(i + 1), Name: n.Name, PeerURL: nodeconfig.PeerURL(n.Address)})
		}
	}
	for i, n := range nodes {
		state.Nodes[n.Member.ID] = n.NodeState
		if n.Etcd != nil {
			n.Etcd.MemberID, n.Etcd.LeaderID, n.Etcd.Members = uint64(i+1), 1, members
		}
		n.Conn = &Agent{name: n.Name, status: n.Status, etcd: n.Etcd, calls: calls}
	}
	return c, calls
}

// Names joins the names of the nodes that match.
func Names(nodes model.Nodes, match func(*model.Node) bool) string {
	var names []string
	for _, n := range nodes.Where(match) {
		names = append(names, n.Name)
	}
	return strings.Join(names, " ")
}

// Reasons joins the reasons of some waits.
func Reasons(waits []v1.Wait) string {
	var reasons []string
	for _, wait := range waits {
		reasons = append(reasons, wait.Reason)
	}
	return strings.Join(reasons, " ")
}
