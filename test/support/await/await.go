// Package await lets tests wait for conditions.
package await

import (
	"testing"
	"time"
)

// patience is the timeout. It only decides how soon a broken test fails.
// It allows for a whole rollout under the race detector, on cores that a real cluster shares.
const patience = 3 * time.Minute

// Nil polls try until it returns nil. On timeout, it fails the test with try's last error.
func Nil(t testing.TB, try func() error) {
	t.Helper()
	NilWithin(t, patience, try)
}

// NilWithin is Nil with a timeout that the caller chooses.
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
