package native

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// parallelNodes is how many agents one call talks to at once.
const parallelNodes = 32

// cluster is one call's view of a cluster.
type cluster struct {
	*engine
	request drivers.Request
	state   *state
	now     time.Time
	// nodes are in the order of a roll: etcd, then control plane, then workers.
	nodes []*node
	// etcd is nil while no member has a quorum.
	etcd     *etcdView
	progress drivers.Progress
	// hurry says that a step was taken, and that the next may follow at once.
	hurry bool
	// held says that all that is left to do waits for the request's Hold.
	held bool
	// operation is the one that this call is for, if any.
	operation *drivers.Operation
	// told is the part of the result that steps set themselves.
	told   drivers.Result
	sealed []byte
	// planning is true in a call that changes nothing.
	planning bool
	holders  []holder
	// client is set once the cluster's API is to be used.
	client workload.Client
}

// node is one call's view of a machine.
type node struct {
	*nodeState
	member drivers.Member
	// gone marks a machine that is remembered and is no longer among the members.
	gone bool

	agent agentapi.Agent
	// booting is true until its bootstrap data has run.
	booting bool
	// status is nil if the agent was not asked, or did not answer.
	status *agentapi.Status
	etcd   *agentapi.EtcdStatus
	// plan is nil until all that it is made from is known.
	plan  *nodeconfig.Config
	shape string
	// pins are those in plan.
	pins map[string]release.Pinned
	// etcdWait is what its place in etcd waits for.
	etcdWait string
	// snapshotWait is what the hand-over of its snapshots waits for, while it is being deleted.
	snapshotWait string
	outcome      drivers.MemberResult
}

func (n *node) has(role v1.Role) bool { return slices.Contains(n.Roles, role) }
func (n *node) core() bool            { return n.has(v1.RoleEtcd) || n.has(v1.RoleControlPlane) }
func (n *node) joined() bool          { return n.Shape != "" }

// lost is true if there is no host to talk to, and never will be.
func (n *node) lost() bool { return n.gone || n.member.Lost }

// leaving is true once the machine may be taken out.
func (n *node) leaving() bool { return n.lost() || n.member.Drained }

// pending is true while the node has something to wait for, or has failed.
func (n *node) pending() bool { return n.outcome.WaitingFor != "" || n.outcome.Err != nil }

func (n *node) wait(what string) {
	if !n.pending() {
		n.outcome.WaitingFor = what
	}
}

func (n *node) fail(err error) {
	if _, later := errors.AsType[*drivers.RetryAfterError](err); later {
		n.wait(err.Error())
	} else {
		n.outcome = drivers.MemberResult{Err: err}
	}
}

func (n *node) process(name string) agentapi.ProcessStatus {
	if n.status != nil {
		if i := slices.IndexFunc(n.status.Processes, func(p agentapi.ProcessStatus) bool { return p.Name == name }); i >= 0 {
			return n.status.Processes[i]
		}
	}
	return agentapi.ProcessStatus{}
}

func (n *node) address(kinds ...corev1.NodeAddressType) string {
	for _, kind := range kinds {
		if i := slices.IndexFunc(n.member.Addresses, func(a v1.Address) bool { return a.Type == kind }); i >= 0 {
			return n.member.Addresses[i].Address
		}
	}
	return n.Address
}

func (e *engine) open(r drivers.Request) (*cluster, error) {
	s, err := readState(r.State)
	if err != nil {
		return nil, err
	}
	return e.openWith(r, s), nil
}

func (e *engine) openWith(r drivers.Request, s *state) *cluster {
	c := &cluster{engine: e, request: r, state: s, now: e.Clock.Now().UTC().Truncate(time.Second)}
	if s.Restore != nil {
		c.request.Config.Version = s.Restore.Snapshot.Version
	}
	present := map[string]bool{}
	for _, member := range r.Members {
		if s.Nodes[member.ID] == nil {
			s.Nodes[member.ID] = &nodeState{Name: member.Name, Roles: member.Roles}
		}
		n := &node{nodeState: s.Nodes[member.ID], member: member}
		// etcd knows a member by its address.
		if address := n.address(corev1.NodeInternalIP); address != n.Address && n.EtcdPeers == "" {
			n.Address, n.Synced = address, false
		}
		present[member.ID], c.nodes = true, append(c.nodes, n)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Nodes)) {
		if !present[id] {
			n := &node{nodeState: s.Nodes[id], gone: true}
			n.member.ID, c.nodes = id, append(c.nodes, n)
		}
	}
	retainSeed(s.Restore, c.nodes)
	rank := func(n *node) int {
		return slices.IndexFunc([]bool{n.has(v1.RoleEtcd) && !n.has(v1.RoleControlPlane), n.core(), true}, func(b bool) bool { return b })
	}
	slices.SortStableFunc(c.nodes, func(a, b *node) int { return cmp.Compare(rank(a), rank(b)) })
	c.findHolders()
	return c
}

func (c *cluster) where(match func(*node) bool) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !match(n) })
}

func (c *cluster) some(match func(*node) bool) bool { return slices.ContainsFunc(c.nodes, match) }

func each(nodes []*node, do func(*node)) {
	var group errgroup.Group
	group.SetLimit(parallelNodes)
	for _, n := range nodes {
		group.Go(func() error { do(n); return nil })
	}
	_ = group.Wait()
}

// next ends this step, so that what it has decided is stored, and asks for another at once.
func (c *cluster) next(what string) {
	c.hurry, c.progress = true, drivers.Wait(atOnce, what)
}

// staying is true of a machine that has joined and is not on its way out.
func (n *node) staying() bool { return n.joined() && !n.leaving() && !n.member.Leaving }

// settled reports whether those of the staying machines that match have their plans, and else waits for one.
func (c *cluster) settled(match func(*node) bool) bool {
	for _, n := range c.nodes {
		// Keys and versions must not move on without a deleted machine that still serves the cluster.
		lingers := n.joined() && n.member.Leaving && (n.etcdUp() || n.process(nodeconfig.APIServer).Healthy)
		if n.Synced || !match(n) || !n.staying() && !lingers {
			continue
		}
		switch {
		case n.leaving():
			c.told.Blocked = true
			c.wait(n.Name + " to leave")
		case n.outcome.Err != nil || n.member.Hold:
			c.told.Blocked = true
			c.wait(c.report(blockedBy(n, "the change", n.Name+" to answer again, or its Machine to be deleted")))
		default:
			c.wait(n.Name + ": " + cmp.Or(n.outcome.WaitingFor, "its turn"))
		}
		return false
	}
	return true
}

func anyNode(*node) bool { return true }

// wait keeps the configuration from counting as applied. The first reason stands.
func (c *cluster) wait(what string) {
	if c.progress.Done() {
		c.progress = drivers.Wait(poll, what)
	}
}

// serving lists the machines with a role that clients should use: those that
// stay, and until one of those has joined, also those that would leave.
func (c *cluster) serving(role v1.Role) []*node {
	relieved := c.some(func(n *node) bool { return n.has(role) && !n.leaving() && n.joined() })
	return c.where(func(n *node) bool { return n.has(role) && !n.lost() && (!n.leaving() || !relieved) })
}

func (c *cluster) planInput() nodeconfig.Cluster {
	input := nodeconfig.Cluster{Ref: c.request.Cluster, Epoch: c.request.Epoch, Config: c.request.Config, PKI: c.state.PKI, Generation: c.state.Generation, Restored: c.state.Restored}
	input.EndpointHost, _, _ = net.SplitHostPort(c.request.Endpoint)
	input.NodeNetworks = c.nodeNetworks()
	for _, n := range c.serving(v1.RoleControlPlane) {
		if !n.Sidelined {
			input.APIServers = append(input.APIServers, n.Address)
		}
	}
	for _, n := range c.serving(v1.RoleEtcd) {
		input.EtcdServers = append(input.EtcdServers, n.Address)
	}
	return input
}

// access has one context for an endpoint, and else one for each control-plane machine.
func (c *cluster) access() (*drivers.Access, error) {
	name := c.request.Cluster.Name
	servers := []pki.Server{{Name: name, URL: "https://" + c.request.Endpoint}}
	if c.request.Endpoint == "" {
		servers = nil
		members := c.serving(v1.RoleControlPlane)
		anyJoined := slices.ContainsFunc(members, (*node).joined)
		for _, n := range members {
			if n.joined() || !anyJoined {
				servers = append(servers, pki.Server{Name: n.Name, URL: "https://" + net.JoinHostPort(n.address(corev1.NodeExternalIP, corev1.NodeInternalIP), nodeconfig.APIPort)})
			}
		}
	}
	if !c.state.Serving || len(servers) == 0 {
		return nil, nil
	}
	for i := range servers {
		servers[i].TLSName = c.state.ServerName
	}
	ca := c.state.PKI.ClusterAuthorities()
	from := sha256.Sum256(fmt.Append(nil, name, c.state.Admin, ca, servers))
	kubeconfig, known := c.kubeconfigs.Get(from)
	if !known {
		text, err := pki.Kubeconfig(name+"-admin", c.state.Admin, ca, servers...)
		if err != nil {
			return nil, err
		}
		kubeconfig = text
		c.kubeconfigs.Add(from, text)
	}
	return &drivers.Access{Endpoint: servers[0].URL, CACert: []byte(ca), Kubeconfig: kubeconfig.([]byte)}, nil
}

func (c *cluster) workload() (workload.Client, error) {
	if c.client != nil {
		return c.client, nil
	}
	access, err := c.access()
	if err != nil || access == nil {
		return nil, cmp.Or(err, errors.New("no API server is ready"))
	}
	client, err := c.Workloads.Get(c.request.Cluster, access.Kubeconfig)
	if err == nil && c.request.Endpoint != "" {
		c.offerDetour(client)
	}
	c.client = client
	return client, err
}

func (c *cluster) result(failure error) (drivers.Result, error) {
	result := c.told
	result.Progress, result.Initialized, result.Members = c.progress, c.state.EtcdID != 0, map[string]drivers.MemberResult{}
	result.Busy, result.NodeVersion = c.busy(), c.wantedVersions(&node{nodeState: &nodeState{}}).Version
	result.Progress.RetryAfter = cmp.Or(c.progress.RetryAfter, poll)
	used, latest := map[string]bool{}, time.Time{}
	for _, n := range c.nodes {
		if !n.gone {
			if !n.Synced && !n.lost() && !n.outcome.Left {
				n.wait("its turn")
			}
			result.Members[n.Name] = n.outcome
		}
		for _, key := range n.Releases {
			used[key] = true
		}
		if n.SentAt.After(latest) {
			latest = n.SentAt
		}
		if n.outcome.Left {
			delete(c.state.Nodes, n.member.ID)
		}
	}
	// A wait that has lasted is not about to end.
	if result.Progress.RetryAfter == poll {
		result.Progress.RetryAfter = min(max(poll, c.now.Sub(latest)/50), 5*poll)
	}
	for key := range c.state.Releases {
		if !used[key] {
			delete(c.state.Releases, key)
		}
	}
	if c.state.PKI != nil {
		result.Secrets = append(c.state.PKI.Secrets(), c.state.Admin.Key)
		result.Secrets = append(result.Secrets, c.state.SnapshotKeys...)
	}
	var accessErr, stateErr error
	result.Access, accessErr = c.access()
	result.State, stateErr = json.Marshal(c.state)
	return result, cmp.Or(failure, accessErr, stateErr)
}
