package testenv

import (
	"time"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/sys/home"
)

// Home is the controllers' state directory.
func (e *Env) Home() home.Dir { return e.home }

// SetClock puts the controllers' clock at a time, from which it runs on.
func (e *Env) SetClock(now time.Time) { e.clock.ahead.Store(int64(time.Until(now))) }

// Clock is the controllers' clock.
func (e *Env) Clock() clock.PassiveClock { return &e.clock }
