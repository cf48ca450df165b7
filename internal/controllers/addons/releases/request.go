package releases

import (
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/pkg/store"
)

func (s *Step) request(action helm.Action, release *store.Release) helm.Request {
	request := NewRequest(action, Wanted{Ref: release.Ref, Options: release.Options}, s.Record)
	request.Reserved = s.Reserved()
	for _, other := range Leaving(s.Record, s.Spec) {
		request.Leaving = append(request.Leaving, other.Ref)
	}
	request.OfOthers = map[string]string{}
	for _, other := range WantedBy(s.Spec) {
		if other.Ref == release.Ref {
			continue
		}
		for _, key := range keysOf(Find(s.Record, other.Ref).Deployed) {
			request.OfOthers[key] = other.Name
		}
	}
	return request
}

// NewRequest returns a request without a chart. It shares nothing with the record, which may be nil.
func NewRequest(action helm.Action, wanted Wanted, record *store.Addons) helm.Request {
	request := helm.Request{Action: action, Ref: wanted.Ref, Timeout: wanted.Options.EffectiveTimeout(), TakeOver: wanted.Options.TakeOver}
	if release := Find(record, wanted.Ref); release != nil && release.Deployed != nil {
		request.Previous = new(*release.Deployed)
	}
	return request
}
