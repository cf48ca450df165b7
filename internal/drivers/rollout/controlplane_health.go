package rollout

import "slices"

// HealthView describes a ControlPlane's members to its health check, the most urgent first.
// A member whose etcd or API server is dead may have a Ready Node, so the engine's word counts too.
func (plane ControlPlane) HealthView() []Machine {
	joinsBlocked := slices.ContainsFunc(plane.Members, plane.blocksJoins)
	var views []Machine
	for _, m := range plane.Members {
		view := m.Machine
		view.BlocksJoins = plane.blocksJoins(m)
		failed := !m.FailedSince.IsZero()
		switch {
		case failed && !m.Confirmed:
			// It has never worked, so it gets the time, and its replacement the pauses, of a machine that does not join.
			view.Ready, view.Joined, view.Started = false, false, m.FailedSince
		case failed && (m.Ready || m.Unseen || m.FailedSince.Before(m.Since)):
			view.Ready, view.Since, view.Failed = false, m.FailedSince, true
		}
		if plane.Restoring {
			// The restore stops the API, so the Nodes say nothing.
			view.Unseen, view.Ready = false, !failed
		}
		// A new machine is not to blame while etcd takes no member.
		view.Paused = view.Paused || joinsBlocked && !m.Voter
		views = append(views, view)
	}
	slices.SortStableFunc(views, func(a, b Machine) int { return first(a.BlocksJoins, b.BlocksJoins) })
	return views
}

// blocksJoins is true of a voter that is down: etcd adds no member until it has recovered or been removed.
func (plane ControlPlane) blocksJoins(m Member) bool { return plane.Etcd && m.Voter && !m.Up }
