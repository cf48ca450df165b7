package native

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// The reasons of the waits that are about the cluster, or about work on it.
const (
	reasonNoQuorum               = "EtcdNoQuorum"
	reasonAPIUnreachable         = "APIServerUnreachable"
	reasonEndpointUnreachable    = "EndpointUnreachable"
	reasonNetworkPluginMissing   = "NetworkPluginMissing"
	reasonCloudControllerMissing = "CloudControllerMissing"
	reasonCAExpiring             = "CAExpiring"
	reasonIssuerExpiring         = "CompanyCAExpiring"
	reasonRotationHeld           = "RotationHeld"
	reasonRemovedAPIs            = "RemovedAPIsInUse"
	reasonRemovedAPIsUnknown     = "RemovedAPIsUnknown"
	reasonDiskFull               = "NotEnoughDiskSpace"
	reasonRestoreBlocked         = "RestoreBlocked"
)

// caUrgency is how long before the CAs expire their rotation needs attention.
const caUrgency = 90 * 24 * time.Hour

// advisor words the waits of one cluster.
type advisor struct{ cluster drivers.Ref }

func (c *cluster) advisor() advisor { return advisor{cluster: c.request.Cluster} }

// explain says why the step waits.
func (c *cluster) explain(wait v1.Wait) { c.told.Waits = append(c.told.Waits, wait) }

func (a advisor) command(args ...string) string { return remedy.Command(a.cluster.Namespace, args...) }

func (a advisor) deleteMachine(name string) string { return a.command("delete", "machine", name) }

func since(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t))
}

// quorumLoss describes an etcd that has no quorum.
type quorumLoss struct {
	// down names the members that do not run, and silent those of them whose machines do not answer.
	down, silent []string
	members      int
	// snapshot is the newest, if any is known.
	snapshot string
}

func (a advisor) noQuorum(loss quorumLoss) v1.Wait {
	wait := v1.Wait{Reason: reasonNoQuorum, Message: "etcd has no quorum"}
	if len(loss.down) > 0 {
		wait.Message += fmt.Sprintf(": %d of its %d members are down (%s)", len(loss.down), loss.members, strings.Join(loss.down, ", "))
	}
	running := loss.members - len(loss.down)
	if running > loss.members/2 {
		wait.Remedy = "Most members are running, so check that they can reach each other on port 2380."
		return wait
	}
	wait.NeedsAttention = true
	switch {
	case len(loss.silent) > 0:
		wait.Remedy = "Start the machines that are down. If they are lost, delete their Machines and restore a snapshot, which loses the writes since it was taken."
	case loss.snapshot == "":
		wait.Remedy = "Repair the members that are down, or restore a snapshot from a bucket; no machine that answers has one."
	default:
		wait.Remedy = "Repair the members that are down, or restore the newest snapshot, which loses the writes since it was taken."
		wait.Command = a.command("snapshot", "restore", a.cluster.Name, loss.snapshot)
	}
	return wait
}

func newestSnapshot(snapshots map[string]v1.EtcdSnapshotStatus) (newest string) {
	var taken time.Time
	for name, status := range snapshots {
		if status.TakenAt == nil {
			continue
		}
		if status.TakenAt.After(taken) || status.TakenAt.Time.Equal(taken) && name > newest {
			newest, taken = name, status.TakenAt.Time
		}
	}
	return newest
}

func (advisor) apiUnreachable(err error) v1.Wait {
	return v1.Wait{
		Reason:  reasonAPIUnreachable,
		Message: "the control-plane machines are healthy, but the API cannot be used from the Slipway server: " + err.Error(),
		Remedy:  "Check the network and any load balancer between the Slipway server and the cluster's API endpoint.",
	}
}

func (advisor) endpointUnreachable(problem string) v1.Wait {
	return v1.Wait{
		Reason:  reasonEndpointUnreachable,
		Message: problem,
		Remedy:  "Point the endpoint's DNS name or load balancer at port 6443 of the control-plane machines.",
	}
}

func (advisor) networkPluginMissing(nodes string) v1.Wait {
	return v1.Wait{
		Reason:  reasonNetworkPluginMissing,
		Message: "there is no pod network on " + nodes + ", and spec.network.plugin is none",
		Remedy:  "Install a network plugin in the cluster, or add one to spec.addons.",
	}
}

func (advisor) cloudControllerMissing(nodes string) v1.Wait {
	return v1.Wait{
		Reason:  reasonCloudControllerMissing,
		Message: "no cloud controller manager has initialized " + nodes + ", and spec.cloudProvider is external",
		Remedy:  "Install your cloud's controller manager in the cluster, or add it to spec.addons.",
	}
}

func (a advisor) caExpiring(expires, now time.Time) v1.Wait {
	return v1.Wait{
		Reason:         reasonCAExpiring,
		Message:        "its certificate authorities expire on " + expires.Format(time.DateOnly),
		NeedsAttention: expires.Sub(now) < caUrgency,
		Remedy:         "Rotate them. Every kubeconfig from before the rotation stops working.",
		Command:        a.command("rotate-certs", a.cluster.Name, "--ca"),
	}
}

func (a advisor) rotationHeld(phase string) v1.Wait {
	return v1.Wait{
		Reason:         reasonRotationHeld,
		Message:        "the rotation is held after its phase " + phase + ", as was asked for",
		NeedsAttention: true,
		Remedy:         "Continue it once the cluster's clients are prepared. No change to the spec is applied until it has finished.",
		Command:        a.command("rotate-certs", a.cluster.Name, "--continue"),
	}
}

func (a advisor) forceUpgrade(version string) string {
	return a.command("upgrade", a.cluster.Name, "--to", version, "--force")
}

func (a advisor) removedAPIs(version string) v1.Wait {
	return v1.Wait{
		Reason:         reasonRemovedAPIs,
		NeedsAttention: true,
		Remedy:         "Move the clients of these APIs to their successors. An API server counts a use until it restarts, so then force the upgrade.",
		Command:        a.forceUpgrade(version),
	}
}

func (a advisor) removedAPIsUnknown(machine, version string, err error) v1.Wait {
	return v1.Wait{
		Reason:  reasonRemovedAPIsUnknown,
		Message: fmt.Sprintf("the API server on machine %s cannot be asked whether APIs that %s removes are in use: %v", machine, version, err),
		Machine: machine,
		Remedy:  "Slipway keeps asking. If you know that no such API is in use, force the upgrade.",
		Command: a.forceUpgrade(version),
	}
}

func (advisor) diskFull(machine, work string, needed uint64) v1.Wait {
	return v1.Wait{
		Reason:         reasonDiskFull,
		Message:        fmt.Sprintf("%s needs %d MiB free in %s on machine %s", work, needed>>20, agentapi.DataDir, machine),
		Machine:        machine,
		NeedsAttention: true,
		Remedy:         "Free that much space on the machine, or enlarge its disk.",
	}
}

// restoreNeedsDeletion is for a restore that cannot go on while a Machine exists.
func (a advisor) restoreNeedsDeletion(machine, message, advice string) v1.Wait {
	return v1.Wait{Reason: reasonRestoreBlocked, Message: message, Machine: machine, NeedsAttention: true, Remedy: advice, Command: a.deleteMachine(machine)}
}

func (a advisor) restoreLostItsSeed() v1.Wait {
	return v1.Wait{
		Reason:         reasonRestoreBlocked,
		Message:        "the machine that was restored by hand is gone, and the restored data with it",
		NeedsAttention: true,
		Remedy:         "Restore one of the snapshots that `" + a.command("snapshot", "list", a.cluster.Name) + "` shows.",
	}
}
