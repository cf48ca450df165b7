package store

import (
	"cmp"
	"maps"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Running returns the spec that the cluster's nodes have, or nil if the cluster has never held data.
func (s *State) Running() *Spec {
	if s.Applied == nil && s.Initialized {
		return s.Attempt
	}
	return s.Applied
}

// Locked returns the spec whose defaults are locked, or the zero Spec. One that failed before it created anything locks nothing.
func (s *State) Locked() Spec {
	switch {
	case s.Applied != nil:
		return *s.Applied
	case s.Attempt != nil && (s.Initialized || s.Failure == nil):
		return *s.Attempt
	}
	return Spec{}
}

// IsApplied reports whether a spec is the applied one, and no other has been attempted since. It is false for nil.
func (s *State) IsApplied(spec *Spec) bool {
	return spec != nil && s.Attempt == nil && s.Applied != nil && s.Applied.Hash == spec.Hash
}

// HasReached reports whether a spec is applied and is not just one step of a longer upgrade.
func (s *State) HasReached(spec *Spec) bool { return s.IsApplied(spec) && spec.Target == "" }

// BalancerEndpoint returns the endpoint of the cluster's load balancer, or "" if it has none.
func (s *State) BalancerEndpoint() string { return s.Infrastructure[s.LoadBalancer].Endpoint }

// MemberOf returns the record of a Machine. That of an earlier Machine with the same name does not count.
func (s *State) MemberOf(m *v1.Machine) (Member, bool) {
	member, ok := s.Members[m.Name]
	return member, ok && member.ID == m.Annotations[v1.AnnotationID]
}

// FinalVersion returns the version that the cluster has after the last step of its upgrade.
func (s *Spec) FinalVersion() string { return cmp.Or(s.Target, s.Config.Version) }

// EngineConfig returns the configuration that the engine gets.
// It includes the former groups, so that no machine is restarted that is only waiting to be deleted.
func (s *Spec) EngineConfig() drivers.Configuration {
	config := s.Config
	config.Groups = maps.Clone(config.Groups)
	if config.Groups == nil && len(s.FormerGroups) > 0 {
		config.Groups = map[string]drivers.NodeConfig{}
	}
	maps.Copy(config.Groups, s.FormerGroups)
	return config
}

// Blocks reports whether the failure keeps the thing with a hash from being tried now. It is false for nil.
func (f *Failure) Blocks(hash string, now time.Time) bool {
	return f != nil && f.Hash == hash && (f.NextRetry.IsZero() || now.Before(f.NextRetry))
}
