package controlplane

import (
	"sync"
	"time"

	"slipway.dev/slipway/internal/controllers/rollout"
)

// activity remembers since when this server has looked after each ControlPlane without a pause.
type activity struct {
	// starts maps namespace/name to a time.Time.
	starts sync.Map
}

func (a *activity) since(namespace, name string, now time.Time) time.Time {
	start, _ := a.starts.LoadOrStore(namespace+"/"+name, now)
	return start.(time.Time)
}

func (a *activity) forget(namespace, name string) { a.starts.Delete(namespace + "/" + name) }

// countFailuresFrom moves earlier failures up to a time. The status stands still while a Cluster
// is paused or its server is off, so a member that it calls failed may have recovered long ago.
func countFailuresFrom(members []rollout.Member, start time.Time) {
	for i, member := range members {
		if !member.FailedSince.IsZero() && member.FailedSince.Before(start) {
			members[i].FailedSince = start
		}
	}
}
