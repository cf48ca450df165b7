package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/verify"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// patientProbes is how many of a restore's probes also wait for pods that are starting.
const patientProbes = 2

// Finish is the last stage. It deletes the Nodes that no machine has, and waits for the control plane. A worker that is down does not hold it up.
// waiting is true if an earlier phase waits for something. Finish always ends the step.
func Finish(ctx context.Context, c *model.Cluster, api model.API, prober verify.Prober, waiting bool) (model.Outcome, error) {
	out := model.Outcome{EndStep: true}
	if err := etcdFailure(c.Nodes); err != nil {
		return out, err
	}
	client, err := api()
	if err == nil {
		err = deleteStaleNodes(ctx, client, c.Nodes)
	}
	if err != nil {
		out.Wait("the API server: " + err.Error())
	}
	for _, n := range c.Nodes {
		awaited := n.Core() || n.Result.Err == nil && !n.Member.Hold
		if awaited && !n.Synced && !n.Leaving() && !n.Member.Leaving {
			out.Wait(n.Name + ": " + cmp.Or(n.Result.WaitingFor, "it to start"))
		}
	}
	if !waiting && out.Done() {
		out.Merge(awaitEndpoints(ctx, c, prober, client.Health()))
	}
	if waiting || !out.Done() {
		out.Label = label(model.RestoreStarting)
		return out, nil
	}
	c.State.Finish(c.State.Restore.ID)
	c.State.Restore = nil
	out.RestoredVersion = c.State.Version
	return out, nil
}

func deleteStaleNodes(ctx context.Context, client workload.Client, machines model.Nodes) error {
	registered, err := client.Nodes(ctx)
	for _, node := range registered {
		if !machines.Some(func(n *model.Node) bool { return n.Name == node.Name && !n.Gone }) {
			err = errors.Join(err, client.DeleteNode(ctx, node.Name))
		}
	}
	return err
}

// etcdFailure is the error of a restore whose etcd has no quorum and a voter without usable data.
// Waiting would not end that, and a restore that fails can be overruled by a new one.
func etcdFailure(nodes model.Nodes) error {
	if nodes.Some((*model.Node).EtcdUp) {
		return nil
	}
	for _, n := range voters(nodes) {
		switch {
		case n.Lost():
			return fmt.Errorf("the restored etcd has no quorum, and the member on machine %s is gone; restore the snapshot again", n.Name)
		case n.Status != nil && !n.Status.HasEtcdData:
			return fmt.Errorf("the restored etcd has no quorum, and the member on machine %s has lost its data; restore the snapshot again", n.Name)
		case model.CrashLooping(n.Process(nodeconfig.Etcd)):
			return fmt.Errorf("the restored etcd has no quorum, and the member on machine %s is crash-looping; "+
				"correct etcd's settings in the spec, or restore the snapshot again if its data is damaged", n.Name)
		}
	}
	return nil
}

// voters returns the voting members of an etcd that has no quorum. A promotion is recorded only once etcd confirms it, which takes a quorum.
// So if every recorded voter answers, the vote that is missing belongs to the member that was added last.
func voters(nodes model.Nodes) model.Nodes {
	recorded := nodes.Where(func(n *model.Node) bool { return n.EtcdVoted })
	if recorded.Some(func(n *model.Node) bool { return n.Etcd == nil }) {
		return recorded
	}
	return nodes.Where(func(n *model.Node) bool { return n.EtcdVoted || n.EtcdPeers != "" })
}

// awaitEndpoints keeps a restore open until the endpoints from its snapshot have been corrected, and DNS has caught up.
// A restore cannot be rolled back, so one that never gets there ends all the same, with a warning.
func awaitEndpoints(ctx context.Context, c *model.Cluster, prober verify.Prober, cluster health.Cluster) (out model.Outcome) {
	state, components := c.State.Restore, c.Request.Config.Components
	request := prober.Request(health.Controllers, health.Endpoints)
	if dns, _ := cluster.DNSStatus(ctx); dns.Available && !components.DNS.Disabled {
		request.Checks = append(request.Checks, health.DNS)
	}
	request.AwaitStartingPods = state.Gate.Failures < patientProbes
	if components.APIServer.Args["advertise-address"] == "" && components.APIServer.Args["endpoint-reconciler-type"] == "" {
		for _, n := range c.Nodes.Serving(v1.RoleControlPlane) {
			request.APIServers = append(request.APIServers, n.Address)
		}
	}
	if machines := c.Nodes.Present(v1.RoleControlPlane); len(machines) == 1 {
		request.Leadership = &health.Leadership{Leases: verify.Leased, Machine: machines[0].Name, Alone: true}
	}
	verdict, failure := health.Retry, health.Failure{Detail: state.Gate.LastFailure}
	if report, ended := prober.Runner().Run(ctx, "restore "+state.ID, cluster, request); ended {
		verdict, failure = state.Gate.Judge(request.Checks, report)
	}
	switch {
	case verdict == health.Retry && failure.Detail == "":
		out.Wait("the endpoints of its Services to be corrected")
	case verdict == health.Retry:
		out.Wait("the endpoints of its Services to be corrected (" + failure.Detail + ")")
	case verdict != health.Verified:
		out.Warn("RestoreUnverified", "The restore has ended before the cluster passed its health checks: "+failure.Detail)
	}
	return out
}
