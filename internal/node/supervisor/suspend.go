package supervisor

import (
	"syscall"
	"time"
)

// Suspend kills a process without a grace period, and keeps it from starting until Resume is called or it leaves the
// list. That counts as no crash. Its status says that it waits for until, which must not be empty.
func (s *Supervisor) Suspend(name, until string) {
	s.update(func() {
		if u := s.units[name]; u != nil {
			u.suspendedUntil = until
		}
	})
}

// Resume lets a suspended process start again.
func (s *Supervisor) Resume(name string) { s.Suspend(name, "") }

// stayDown is keep for a suspended process.
func (u *unit) stayDown(spec Spec, until string) time.Duration {
	definition := spec.definition()
	admitted := u.trial.admitted && u.trial.definition == definition
	u.trial = trial{definition: definition, admitted: admitted, waitingFor: until}
	if u.ended != nil {
		u.killAt = time.Now()
		u.record.Process.SignalGroup(syscall.SIGKILL)
	}
	return idle
}
