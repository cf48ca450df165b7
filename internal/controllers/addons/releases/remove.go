package releases

import (
	"slices"

	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/pkg/store"
)

// remove uninstalls a release that has left the spec, once nothing may need it or its objects.
func (s *Step) remove(release *store.Release) {
	if s.follow(release, Wanted{}) {
		return
	}
	release.RollingBack = false
	leaving := Leaving(s.Record, s.Spec)
	dependent := slices.IndexFunc(leaving, func(other *store.Release) bool {
		// Releases that left at different times may name each other.
		return slices.Contains(other.Options.DependsOn, release.Name) && !slices.Contains(release.Options.DependsOn, other.Name)
	})
	switch {
	case release.Failure.Blocks(uninstallKey, s.Now):
		s.requeue(release.Failure.NextRetry.Sub(s.Now))
	case !s.MayUninstall:
		s.say(release, "it is uninstalled after the rest of the change")
	case s.mayHaveMoved(release):
		s.say(release, "it is uninstalled once the other charts are deployed, since its objects may move into one of them")
	case dependent >= 0:
		s.say(release, "it is uninstalled after addon "+leaving[dependent].Name+", which depends on it")
	case s.ClosedWindow != "":
		s.say(release, "its uninstallation waits for "+s.ClosedWindow)
	default:
		s.start(release, s.request(helm.Uninstall, release), attempt{})
	}
}

// mayHaveMoved reports whether a chart that is not deployed yet may want one of a release's objects.
func (s *Step) mayHaveMoved(release *store.Release) bool {
	claims, known := Claims(s.Record, s.Spec)
	if !known {
		return release.MayHaveMoved
	}
	return len(claims) > 0 && slices.ContainsFunc(keysOf(release.Deployed), func(key string) bool { return slices.Contains(claims, key) })
}
