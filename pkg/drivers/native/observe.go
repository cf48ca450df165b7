package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/conditions"
	"slipway.dev/slipway/internal/pki"
	"slipway.dev/slipway/internal/workload"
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
	if left := seen.AuthoritiesExpire.Sub(c.now); c.state.PKI != nil && left < pki.Lifetime {
		seen.Warning = cmp.Or(seen.Warning, "its certificate authorities end within a year; run `slipway rotate-certs --ca`")
	}
	c.observeIssuer(&seen)
	client, nodes, apiErr := c.observeAPI(ctx, &seen)

	var unwell []string
	for _, n := range c.where(func(n *node) bool { return !n.gone }) {
		health := drivers.MemberHealth{Problem: n.problem(), Etcd: n.etcdRole(), Maintenance: n.Maintenance, Versions: n.Runs}
		if n.joined() && n.Expires.Before(seen.CertificatesExpire) {
			seen.CertificatesExpire = n.Expires
		}
		if registered := nodes[n.Name]; health.Problem == "" && apiErr == nil && (registered == nil || !workload.Ready(registered)) {
			health.Problem = "its Node is not Ready"
		}
		if seen.Members[n.Name] = health; health.Problem != "" && n.joined() && !n.member.Leaving && (n.problem() != "" || !c.unplugged(nodes[n.Name])) {
			unwell = append(unwell, n.Name+": "+health.Problem)
		}
	}
	switch seen.WaitingFor = c.lacks(nodes); {
	case seen.WaitingFor != "":
		seen.Problem = conditions.List(append([]string{"waiting for " + seen.WaitingFor}, unwell...), "; ")
	case len(unwell) > 0:
		if seen.Problem = conditions.List(unwell, "; "); apiErr != nil {
			seen.Problem = fmt.Sprintf("%v; %s", apiErr, seen.Problem)
		}
	case apiErr != nil:
		seen.Problem = apiErr.Error()
	default:
		seen.Problem = c.observeServices(ctx, client)
	}
	return seen, nil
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
	case n.status.PlanHash == "":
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
