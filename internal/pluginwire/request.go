package pluginwire

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// PackRequest packs a call to an engine. It leaves out the members' credentials, which belong to other drivers.
func PackRequest(ctx context.Context, r drivers.Request) (*pb.EngineRequest, error) {
	config, err := json.Marshal(r.Config)
	return &pb.EngineRequest{
		Call: PackCall(ctx, r.Credential), Cluster: packRef(r.Cluster), Configuration: config, Members: each(r.Members, packMember),
		Endpoint: r.Endpoint, OwnEndpoint: r.OwnEndpoint, State: r.State, Initialized: r.Initialized, AddonsPending: r.AddonsPending,
		Fallback: r.Fallback, Hold: r.Hold, Force: r.Force, Epoch: r.Epoch, Retries: r.Retries, Recovery: r.Recovery,
	}, err
}

// Request is the reverse of PackRequest.
func Request(p *pb.EngineRequest) (drivers.Request, error) {
	r := drivers.Request{
		Cluster: ref(p.Cluster), Credential: p.Call.GetCredential(), Members: each(p.Members, member),
		Endpoint: p.Endpoint, OwnEndpoint: p.OwnEndpoint, State: p.State, Initialized: p.Initialized, AddonsPending: p.AddonsPending,
		Fallback: p.Fallback, Hold: p.Hold, Force: p.Force, Epoch: p.Epoch, Retries: p.Retries, Recovery: p.Recovery,
	}
	err := json.Unmarshal(p.Configuration, &r.Config)
	return r, err
}

func packMember(m drivers.Member) *pb.Member {
	return &pb.Member{
		Machine: packMachine(m.Machine), Driver: m.Driver, Addresses: each(m.Addresses, packAddress),
		Labels: m.Labels, Taints: each(m.Taints, packTaint), Budget: packBudget(m.Budget), Group: m.Group, Bootstrap: packBootstrap(m.Bootstrap),
		Leaving: m.Leaving, Drained: m.Drained, Hold: m.Hold, Lost: m.Lost,
	}
}

func member(m *pb.Member) drivers.Member {
	return drivers.Member{
		Machine: machine(m.Machine), Driver: m.Driver, Addresses: each(m.Addresses, address),
		Labels: m.Labels, Taints: each(m.Taints, taint), Budget: budget(m.Budget), Group: m.Group, Bootstrap: bootstrap(m.Bootstrap),
		Leaving: m.Leaving, Drained: m.Drained, Hold: m.Hold, Lost: m.Lost,
	}
}

func packTaint(t v1.Taint) *pb.Taint {
	return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
}

func taint(t *pb.Taint) v1.Taint {
	return v1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
}

func packBudget(b drivers.Budget) *pb.Budget {
	return &pb.Budget{
		Pool: b.Pool, MaxUnavailable: int64(b.MaxUnavailable), Replace: b.Replace, Hooks: b.Hooks,
		NoDrain: b.NoDrain, DrainTimeoutMs: b.DrainTimeout.Milliseconds(),
	}
}

func budget(b *pb.Budget) drivers.Budget {
	return drivers.Budget{
		Pool: b.GetPool(), MaxUnavailable: int(b.GetMaxUnavailable()), Replace: b.GetReplace(), Hooks: b.GetHooks(),
		NoDrain: b.GetNoDrain(), DrainTimeout: time.Duration(b.GetDrainTimeoutMs()) * time.Millisecond,
	}
}

func packBootstrap(b *drivers.Bootstrap) *pb.Bootstrap {
	if b == nil {
		return nil
	}
	return &pb.Bootstrap{Secret: b.Secret, Data: b.Data, Missing: b.Data == nil, TimeoutMs: b.Timeout.Milliseconds()}
}

func bootstrap(p *pb.Bootstrap) *drivers.Bootstrap {
	if p == nil {
		return nil
	}
	b := &drivers.Bootstrap{Secret: p.Secret, Data: p.Data, Timeout: time.Duration(p.TimeoutMs) * time.Millisecond}
	if b.Data == nil && !p.Missing {
		b.Data = map[string][]byte{}
	}
	return b
}

// PackOperation packs a request to an Operator.
func PackOperation(o drivers.Operation) (*pb.Operation, error) {
	spec, err := json.Marshal(o.OperationSpec)
	return &pb.Operation{Id: o.ID, Spec: spec, SnapshotKey: o.SnapshotKey}, err
}

// Operation is the reverse of PackOperation.
func Operation(p *pb.Operation) (drivers.Operation, error) {
	o := drivers.Operation{ID: p.GetId(), SnapshotKey: p.GetSnapshotKey()}
	err := json.Unmarshal(p.GetSpec(), &o.OperationSpec)
	return o, err
}
