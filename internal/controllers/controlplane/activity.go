package controlplane

import (
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/rollout"
)

// activity records since when this server has been reconciling each ControlPlane without interruption.
type activity struct {
	// starts maps namespace/name to a time.Time.
	starts sync.Map
}

func (a *activity) since(namespace, name string, now time.Time) time.Time {
	start, _ := a.starts.LoadOrStore(namespace+"/"+name, now)
	return start.(time.Time)
}

func (a *activity) forget(namespace, name string) { a.starts.Delete(namespace + "/" + name) }

// countFailuresFrom treats failures from before start as if they began at start. The status is not updated while a Cluster
// is paused or its server is off, so a member that it lists as failed may have recovered long ago.
func countFailuresFrom(members []rollout.Member, start time.Time) {
	for i, member := range members {
		if !member.FailedSince.IsZero() && member.FailedSince.Before(start) {
			members[i].FailedSince = start
		}
	}
}
