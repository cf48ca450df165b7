package pluginwire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// PackRequest leaves out the credentials of the members, which are other drivers'.
func PackRequest(ctx context.Context, r drivers.Request) (*pb.EngineRequest, error) {
	config, err := json.Marshal(r.Config)
	return &pb.EngineRequest{
		Call: PackCall(ctx, r.Credential), Cluster: packRef(r.Cluster), Configuration: config, Endpoint: r.Endpoint, State: r.State,
		Initialized: r.Initialized, Fallback: r.Fallback, Hold: r.Hold, Force: r.Force, Epoch: r.Epoch, Retries: r.Retries, Recovery: r.Recovery,
		Members: each(r.Members, func(m drivers.Member) *pb.Member {
			return &pb.Member{
				Machine: packMachine(m.Machine), Driver: m.Driver, Addresses: each(m.Addresses, packAddress), Labels: m.Labels,
				Taints:  each(m.Taints, func(t v1.Taint) *pb.Taint { return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)} }),
				Leaving: m.Leaving, Drained: m.Drained, Hold: m.Hold, Lost: m.Lost,
			}
		}),
	}, err
}

// Request is the reverse of PackRequest.
func Request(packed *pb.EngineRequest) (drivers.Request, error) {
	r := drivers.Request{
		Cluster: ref(packed.Cluster), Credential: packed.Call.GetCredential(), Endpoint: packed.Endpoint, State: packed.State,
		Initialized: packed.Initialized, Fallback: packed.Fallback, Hold: packed.Hold, Force: packed.Force, Epoch: packed.Epoch, Retries: packed.Retries, Recovery: packed.Recovery,
		Members: each(packed.Members, func(m *pb.Member) drivers.Member {
			return drivers.Member{
				Machine: machine(m.Machine), Driver: m.Driver, Addresses: each(m.Addresses, address), Labels: m.Labels,
				Taints: each(m.Taints, func(t *pb.Taint) v1.Taint {
					return v1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
				}),
				Leaving: m.Leaving, Drained: m.Drained, Hold: m.Hold, Lost: m.Lost,
			}
		}),
	}
	err := json.Unmarshal(packed.Configuration, &r.Config)
	return r, err
}

// PackOperation packs what an Operator is asked.
func PackOperation(o drivers.Operation) (*pb.Operation, error) {
	spec, err := json.Marshal(o.OperationSpec)
	return &pb.Operation{Id: o.ID, Spec: spec, SnapshotKey: o.SnapshotKey}, err
}

// Operation is the reverse of PackOperation.
func Operation(packed *pb.Operation) (drivers.Operation, error) {
	o := drivers.Operation{ID: packed.GetId(), SnapshotKey: packed.GetSnapshotKey()}
	err := json.Unmarshal(packed.GetSpec(), &o.OperationSpec)
	return o, err
}

// PackResult packs the outcome of an engine's step.
func PackResult(r drivers.Result, err error) *pb.Result {
	packed := &pb.Result{
		Error: PackError(err), Progress: packProgress(r.Progress), State: r.State, Initialized: r.Initialized, Busy: string(r.Busy), Held: r.Held, Blocked: r.Blocked,
		NodeVersion: r.NodeVersion, RestoredVersion: r.RestoredVersion, MaintainAfterMs: r.MaintainAfter.Milliseconds(), Warnings: each(r.Warnings, valid), Secrets: each(r.Secrets, valid),
		Members: eachValue(r.Members, func(m drivers.MemberResult) *pb.MemberResult {
			return &pb.MemberResult{Error: PackError(m.Err), WaitingFor: valid(m.WaitingFor), Restarting: m.Restarting, Left: m.Left}
		}),
	}
	if a := r.Access; a != nil {
		packed.Access = &pb.Access{Endpoint: a.Endpoint, CaCert: a.CACert, Kubeconfig: a.Kubeconfig}
	}
	return packed
}

// Result keeps a state that is sound also if the rest is not, since it may be all that names what was made.
func Result(packed *pb.Result) (drivers.Result, error) {
	if len(packed.State) > maxStateBytes || len(packed.State) > 0 && !json.Valid(packed.State) {
		return drivers.Result{}, nonsense(fmt.Sprintf("its state is not JSON of up to %d MiB", maxStateBytes>>20))
	}
	r := drivers.Result{Initialized: packed.Initialized, Secrets: packed.Secrets[:min(len(packed.Secrets), 100)]}
	if len(packed.State) > 0 {
		r.State = packed.State
	}
	if a := packed.Access; a != nil {
		if at, err := url.Parse(a.Endpoint); err != nil || at.Host == "" || at.User != nil || len(a.Endpoint) > maxText {
			return r, nonsense("its endpoint is not a URL without credentials")
		}
		if len(a.CaCert) > 64<<10 || len(a.Kubeconfig) > 256<<10 {
			return r, nonsense("its CA has more than 64 KiB, or its kubeconfig more than 256")
		}
		r.Access = &drivers.Access{Endpoint: a.Endpoint, CACert: a.CaCert, Kubeconfig: a.Kubeconfig}
	}
	r.Progress, r.Busy, r.Held, r.Blocked = progress(packed.Progress), v1.OperationType(clip(packed.Busy, maxWord)), packed.Held, packed.Blocked
	r.NodeVersion, r.RestoredVersion = clip(packed.NodeVersion, maxWord), clip(packed.RestoredVersion, maxWord)
	r.MaintainAfter, r.Warnings = wait(packed.MaintainAfterMs), packed.Warnings[:min(len(packed.Warnings), maxWarnings)]
	r.Members = eachValue(packed.Members, func(m *pb.MemberResult) drivers.MemberResult {
		return drivers.MemberResult{Err: Error(m.GetError()), WaitingFor: m.GetWaitingFor(), Restarting: m.GetRestarting(), Left: m.GetLeft()}
	})
	return r, Error(packed.Error)
}

func seconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

// moment takes a time that no status could hold for none.
func moment(seconds int64) time.Time {
	if at := time.Unix(seconds, 0); seconds > 0 && seconds < 1<<37 {
		return at
	}
	return time.Time{}
}

// PackObservation packs what an engine has seen.
func PackObservation(o drivers.Observation, err error) *pb.Observation {
	snapshots := eachValue(o.Snapshots, func(status v1.EtcdSnapshotStatus) []byte {
		text, failure := json.Marshal(status)
		err = errors.Join(err, failure)
		return text
	})
	return &pb.Observation{
		Error: PackError(err), Version: o.Version, Problem: valid(o.Problem), Warning: valid(o.Warning), ReadyNodes: int32(o.ReadyNodes), TotalNodes: int32(o.TotalNodes),
		CertificatesExpireUnix: seconds(o.CertificatesExpire), AuthoritiesExpireUnix: seconds(o.AuthoritiesExpire), Snapshots: snapshots, AllSnapshots: o.AllSnapshots,
		Members: eachValue(o.Members, func(m drivers.MemberHealth) *pb.MemberHealth {
			return &pb.MemberHealth{Problem: valid(m.Problem), Etcd: string(m.Etcd), Maintenance: m.Maintenance}
		}),
	}
}

// Observation is the reverse of PackObservation.
func Observation(packed *pb.Observation) (drivers.Observation, error) {
	if packed.ReadyNodes < 0 || packed.ReadyNodes > packed.TotalNodes || len(packed.Snapshots) > maxItems {
		return drivers.Observation{}, nonsense(fmt.Sprintf("%d of %d nodes are ready, and there are %d snapshots", packed.ReadyNodes, packed.TotalNodes, len(packed.Snapshots)))
	}
	o := drivers.Observation{
		Version: clip(packed.Version, maxWord), Problem: packed.Problem, Warning: packed.Warning, ReadyNodes: int(packed.ReadyNodes), TotalNodes: int(packed.TotalNodes),
		CertificatesExpire: moment(packed.CertificatesExpireUnix), AuthoritiesExpire: moment(packed.AuthoritiesExpireUnix), AllSnapshots: packed.AllSnapshots,
		Members: eachValue(packed.Members, func(m *pb.MemberHealth) drivers.MemberHealth {
			return drivers.MemberHealth{Problem: m.GetProblem(), Etcd: v1.EtcdRole(clip(m.GetEtcd(), maxWord)), Maintenance: m.GetMaintenance()}
		}),
	}
	for name, text := range packed.Snapshots {
		var status v1.EtcdSnapshotStatus
		if len(validation.IsDNS1123Subdomain(name)) > 0 || len(text) > 16<<10 || json.Unmarshal(text, &status) != nil {
			return drivers.Observation{}, nonsense("the snapshot %q cannot be an EtcdSnapshot", name)
		}
		if o.Snapshots == nil {
			o.Snapshots = map[string]v1.EtcdSnapshotStatus{}
		}
		o.Snapshots[name] = status
	}
	return o, Error(packed.Error)
}

// PackActions packs a plan.
func PackActions(actions []v1.Action, err error) *pb.Actions {
	return &pb.Actions{Error: PackError(err), Actions: each(actions, func(a v1.Action) *pb.Action {
		return &pb.Action{Verb: string(a.Verb), Target: a.Target, Count: a.Count, Processes: a.Processes, Reason: valid(a.Reason), Disruptive: a.Disruptive}
	})}
}

// Actions is the reverse of PackActions.
func Actions(packed *pb.Actions) ([]v1.Action, error) {
	if len(packed.Actions) > maxItems {
		return nil, nonsense(fmt.Sprintf("it plans more than %d actions", maxItems))
	}
	return each(packed.Actions, func(a *pb.Action) v1.Action {
		return v1.Action{
			Verb: v1.Verb(clip(a.Verb, maxWord)), Target: clip(a.Target, maxWord), Count: a.Count, Reason: a.Reason, Disruptive: a.Disruptive,
			Processes: each(a.Processes[:min(len(a.Processes), 16)], func(name string) string { return clip(name, maxWord) }),
		}
	}), Error(packed.Error)
}
