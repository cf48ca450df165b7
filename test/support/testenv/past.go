package testenv

import (
	"time"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/sys/home"
)

// Home returns the controllers' state directory.
func (e *Env) Home() home.Dir { return e.home }

// SetClock sets the controllers' clock, which keeps running from that time.
func (e *Env) SetClock(now time.Time) { e.clock.ahead.Store(int64(time.Until(now))) }

// Clock returns the controllers' clock.
func (e *Env) Clock() clock.PassiveClock { return &e.clock }
