// Package await has tests wait on conditions.
package await

import (
	"testing"
	"time"
)

// patience only decides how soon a broken test ends.
const patience = time.Minute

// Nil returns once try does, and else fails the test with try's last word.
func Nil(t testing.TB, try func() error) {
	t.Helper()
	NilWithin(t, patience, try)
}

// NilWithin is Nil with a patience of the caller's.
func NilWithin(t testing.TB, patience time.Duration, try func() error) {
	t.Helper()
	for started := time.Now(); ; time.Sleep(min(10*time.Millisecond+time.Since(started)/20, time.Second)) {
		err := try()
		if err == nil {
			return
		}
		if time.Since(started) > patience {
			t.Fatalf("gave up after %s: %v", patience, err)
		}
	}
}
