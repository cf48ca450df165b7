package supervisor

import (
	"syscall"
	"time"
)

// Suspend kills a process without a grace period, and keeps it stopped until Resume is called or it is removed from the list.
// This does not count as a crash. until, which must not be empty, is reported as what the process is waiting for.
func (s *Supervisor) Suspend(name, until string) {
	s.update(func() {
		if u := s.units[name]; u != nil {
			u.suspendedUntil = until
		}
	})
}

// Resume lets a suspended process start again.
func (s *Supervisor) Resume(name string) { s.Suspend(name, "") }

// stayDown replaces reconcile for a suspended process.
func (u *unit) stayDown(spec Spec, until string) time.Duration {
	definition := spec.definition()
	admitted := u.attempt.admitted && u.attempt.definition == definition
	u.attempt = attempt{definition: definition, admitted: admitted, waitingFor: until}
	if u.ended != nil {
		u.killAt = time.Now()
		u.record.Process.SignalGroup(syscall.SIGKILL)
	}
	return idle
}
