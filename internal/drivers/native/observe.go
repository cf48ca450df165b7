package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func (e *engine) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	stored, err := e.recall(r)
	if err != nil {
		return drivers.Observation{}, err
	}
	c := e.openWith(r, stored.state)
	each(c.where((*node).core), func(n *node) { n.outcome.Err = c.ask(ctx, n) })
	seen := drivers.Observation{Members: map[string]drivers.MemberHealth{}, CertificatesExpire: stored.adminEnds, AuthoritiesExpire: stored.authorityEnds}
	c.observeSnapshots(ctx, &seen)
	client, nodes, apiErr := c.observeAPI(ctx, &seen)

	var unwell []string
	for _, n := range c.where(func(n *node) bool { return !n.gone }) {
		health := drivers.MemberHealth{Problem: n.problem(), Etcd: n.etcdRole(), Maintenance: n.Maintenance, Versions: n.Runs, Failed: c.failed(ctx, n)}
		if n.joined() && n.Expires.Before(seen.CertificatesExpire) {
			seen.CertificatesExpire = n.Expires
		}
		if registered := nodes[n.Name]; health.Problem == "" && apiErr == nil && (registered == nil || !workload.Ready(registered)) {
			health.Problem = "its Node is not Ready"
		}
		if apiErr == nil && n.staying() && nodes[n.Name] == nil {
			seen.MaintenanceDue = true
		}
		if seen.Members[n.Name] = health; health.Problem != "" && n.joined() && !n.member.Leaving && (n.problem() != "" || !c.unplugged(nodes[n.Name])) {
			unwell = append(unwell, n.Name+": "+health.Problem)
		}
	}
	seen.Waits = c.machineWaits(ctx, nodes, apiErr, newestSnapshot(seen.Snapshots))
	switch seen.WaitingFor = c.lacks(nodes); {
	case seen.WaitingFor != "":
		seen.Problem = conditions.List(append([]string{"waiting for " + seen.WaitingFor}, unwell...), "; ")
		seen.Waits = append(seen.Waits, c.lackWaits(nodes)...)
	case len(unwell) > 0:
		if seen.Problem = conditions.List(unwell, "; "); apiErr != nil {
			seen.Problem = fmt.Sprintf("%v; %s", apiErr, seen.Problem)
		}
	case apiErr != nil:
		seen.Problem = apiErr.Error()
		if c.state.Serving && c.state.Restore == nil {
			seen.Waits = append(seen.Waits, c.advisor().apiUnreachable(apiErr))
		}
	default:
		c.observeEndpoint(ctx, client, &seen)
	}
	if apiErr == nil {
		c.observeHealth(ctx, client, &seen)
	}
	c.observeWarnings(&seen)
	c.observeBinaries(ctx, &seen)
	seen.MaintenanceDue = seen.MaintenanceDue || sideliningDue(c.nodes)
	c.observeEtcdSpace(&seen)
	return seen, nil
}

// listedMachineWaits bounds the size of an observation, whatever that of the cluster.
const listedMachineWaits = 20

// machineWaits explains what is wrong with etcd and with the machines that stay, the root cause first.
func (c *cluster) machineWaits(ctx context.Context, nodes map[string]*corev1.Node, apiErr error, snapshot string) (waits []v1.Wait) {
	if r := c.state.Restore; r != nil && r.Stage != gathering {
		// The restore has stopped them, and says itself what it waits for.
		return nil
	}
	advise, pods := c.advisor(), podRangeOf(c.request.Config.Network, nodes)
	quorum := apiErr == nil || c.viewEtcd() != nil
	loss := c.quorumLoss(snapshot)
	restarts := c.some(func(n *node) bool { return n.has(v1.RoleEtcd) && n.Shape == restarting })
	if !quorum && loss.members > 0 && !restarts && c.state.Restore == nil {
		waits = append(waits, advise.noQuorum(loss))
	}
	for _, n := range c.where(func(n *node) bool { return n.joined() && !n.gone && !n.member.Leaving }) {
		if len(waits) >= listedMachineWaits {
			break
		}
		lastMember := n.EtcdVoted && loss.members == 1
		registered := nodes[n.Name]
		if wait, found := advise.hostFault(ctx, n, quorum && !lastMember); found && !c.defragmenting(n) {
			waits = append(waits, wait)
		} else if apiErr == nil && (registered == nil || !workload.Ready(registered)) && !c.unplugged(registered) && !n.Maintenance {
			waits = append(waits, advise.nodeFault(n, registered, pods))
		}
	}
	return waits
}

func (c *cluster) quorumLoss(snapshot string) quorumLoss {
	loss := quorumLoss{snapshot: snapshot}
	for _, n := range c.where(func(n *node) bool { return n.EtcdVoted }) {
		loss.members++
		if n.etcd == nil {
			loss.down = append(loss.down, n.Name)
		}
		if n.status == nil && !n.gone && !n.member.Leaving {
			loss.silent = append(loss.silent, n.Name)
		}
	}
	return loss
}

// observeWarnings adds what leaves the cluster healthy.
func (c *cluster) observeWarnings(seen *drivers.Observation) {
	advise := c.advisor()
	for _, n := range c.where(func(n *node) bool { return n.Maintenance && n.staying() }) {
		seen.Waits = append(seen.Waits, advise.maintenance(n))
	}
	if c.state.PKI != nil && seen.AuthoritiesExpire.Sub(c.now) < pki.Lifetime && c.state.Rotation == nil {
		wait := advise.caExpiring(seen.AuthoritiesExpire, c.now)
		seen.Waits = append(seen.Waits, wait)
		seen.Warning = cmp.Or(seen.Warning, wait.Message)
	}
	c.observeIssuer(seen)
}

func (c *cluster) observeAPI(ctx context.Context, seen *drivers.Observation) (workload.Client, map[string]*corev1.Node, error) {
	client, err := c.workload()
	if err != nil {
		return nil, nil, err
	}
	if seen.Version, err = client.Version(ctx); err != nil {
		return nil, nil, err
	}
	// A build may add a suffix of its own.
	seen.Version, _, _ = strings.Cut(strings.ReplaceAll(seen.Version, "+", "-"), "-")
	seen.Version = c.clusterVersion(seen.Version)
	nodes, err := client.Nodes(ctx)
	byName := map[string]*corev1.Node{}
	for _, registered := range nodes {
		byName[registered.Name] = registered
		if seen.TotalNodes++; workload.Ready(registered) {
			seen.ReadyNodes++
		}
	}
	return client, byName, err
}

// problem is what a machine's own agent has to say against it.
func (n *node) problem() string {
	switch {
	case n.lost():
		return "its instance is gone"
	case !n.core():
		return ""
	case n.status == nil:
		return cmp.Or(n.outcome.Err, errors.New("its agent does not answer")).Error()
	case n.status.NodeConfigHash == "":
		return "it has no plan yet"
	case n.status.Error != "":
		return n.status.Error
	case trouble(n.status) != "":
		return "waiting for " + trouble(n.status)
	case n.has(v1.RoleEtcd) && (n.etcd == nil || !n.etcd.Healthy):
		return "its etcd member has no quorum"
	case n.etcd != nil && len(n.etcd.Alarms) > 0:
		return "etcd has an alarm: " + n.etcd.Alarms[0]
	}
	return ""
}

func (n *node) etcdRole() v1.EtcdRole {
	switch {
	case n.etcd == nil:
		return ""
	case n.etcd.Learner:
		return v1.EtcdLearner
	case n.etcd.LeaderID == n.etcd.MemberID:
		return v1.EtcdLeader
	}
	return v1.EtcdVoter
}
