package pluginwire

import (
	"encoding/json"
	"net/url"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// PackResult packs the outcome of an engine's step.
func PackResult(r drivers.Result, err error) *pb.Result {
	packed := &pb.Result{
		Error: PackError(err), Progress: packProgress(r.Progress), State: r.State, Initialized: r.Initialized,
		Busy: string(r.Busy), Held: r.Held, Blocked: r.Blocked, Addons: string(r.Addons), AddonsExcept: r.AddonsExcept,
		NodeVersion: r.NodeVersion, RestoredVersion: r.RestoredVersion, MaintainAfterMs: r.MaintainAfter.Milliseconds(),
		Waits: each(r.Waits, packWait), Events: each(r.Events, packEvent), Warnings: each(r.Warnings, validUTF8), Secrets: each(r.Secrets, validUTF8),
		Members: eachValue(r.Members, func(m drivers.MemberResult) *pb.MemberResult {
			return &pb.MemberResult{Error: PackError(m.Err), WaitingFor: validUTF8(m.WaitingFor), Restarting: m.Restarting, Left: m.Left}
		}),
	}
	if a := r.Access; a != nil {
		packed.Access = &pb.Access{Endpoint: a.Endpoint, CaCert: a.CACert, Kubeconfig: a.Kubeconfig}
	}
	return packed
}

// Result is the reverse of PackResult. It returns a valid state even if the rest of the reply is
// not valid, since the state may be the only record of what the plugin has created.
func Result(p *pb.Result) (drivers.Result, error) {
	if len(p.State) > maxStateBytes || len(p.State) > 0 && !json.Valid(p.State) {
		return drivers.Result{}, invalidReply("its state is not JSON of up to %d MiB", maxStateBytes>>20)
	}
	r := drivers.Result{Initialized: p.Initialized, Secrets: Secrets(p)}
	if len(p.State) > 0 {
		r.State = p.State
	}
	var err error
	if r.Access, err = access(p.Access); err != nil {
		return r, err
	}
	r.Progress = progress(p.Progress)
	r.Busy = v1.OperationType(word(p.Busy))
	r.Held = p.Held
	r.Blocked = p.Blocked
	if timing := drivers.AddonTiming(p.Addons); timing == drivers.AddonsEarly || timing == drivers.AddonsDue {
		r.Addons = timing
	}
	r.AddonsExcept = first(p.AddonsExcept, maxItems)
	r.NodeVersion = word(p.NodeVersion)
	r.RestoredVersion = word(p.RestoredVersion)
	r.MaintainAfter = delay(p.MaintainAfterMs)
	r.Waits = waits(p.Waits)
	r.Events = each(first(p.Events, maxEvents), event)
	r.Warnings = first(p.Warnings, maxEvents)
	r.Members = eachValue(p.Members, func(m *pb.MemberResult) drivers.MemberResult {
		return drivers.MemberResult{Err: Error(m.GetError()), WaitingFor: m.GetWaitingFor(), Restarting: m.GetRestarting(), Left: m.GetLeft()}
	})
	return r, Error(p.Error)
}

// Secrets returns the values that a plugin has asked to be masked.
func Secrets(p *pb.Result) []string { return first(p.Secrets, maxSecrets) }

func access(a *pb.Access) (*drivers.Access, error) {
	if a == nil {
		return nil, nil
	}
	endpoint, err := url.Parse(a.Endpoint)
	if err != nil || endpoint.Host == "" || endpoint.User != nil || len(a.Endpoint) > maxText {
		return nil, invalidReply("its endpoint is not a URL without credentials")
	}
	if len(a.CaCert) > 64<<10 || len(a.Kubeconfig) > 256<<10 {
		return nil, invalidReply("its CA certificate is larger than 64 KiB, or its kubeconfig is larger than 256 KiB")
	}
	return &drivers.Access{Endpoint: a.Endpoint, CACert: a.CaCert, Kubeconfig: a.Kubeconfig}, nil
}

// PackActions packs a plan.
func PackActions(actions []v1.Action, err error) *pb.Actions {
	return &pb.Actions{Error: PackError(err), Actions: each(actions, func(a v1.Action) *pb.Action {
		return &pb.Action{Verb: string(a.Verb), Target: a.Target, Count: a.Count, Processes: a.Processes, Reason: validUTF8(a.Reason), Disruptive: a.Disruptive}
	})}
}

// Actions is the reverse of PackActions.
func Actions(p *pb.Actions) ([]v1.Action, error) {
	if len(p.Actions) > maxItems {
		return nil, invalidReply("it plans more than %d actions", maxItems)
	}
	return each(p.Actions, func(a *pb.Action) v1.Action {
		return v1.Action{
			Verb: v1.Verb(word(a.Verb)), Target: word(a.Target), Count: a.Count, Reason: a.Reason, Disruptive: a.Disruptive,
			Processes: each(first(a.Processes, 16), word),
		}
	}), Error(p.Error)
}
