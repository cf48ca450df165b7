package plugins

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func TestCallsAreHeldToTheRateOfTheirCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, passed := newGate(v1.DriverLimits{CallsPerSecond: 5}), map[string]int{}
		for end := time.Now().Add(10 * time.Second); time.Now().Before(end); {
			for _, token := range []string{"a", "b"} {
				if leave, err := g.enter(t.Context(), drivers.Credential{"token": []byte(token)}); err == nil {
					passed[token]++
					leave()
				}
			}
		}
		if passed["a"] < 59 || passed["a"] > 61 || passed["b"] != passed["a"] {
			t.Errorf("want a burst of 10 and 5 a second for each: %v", passed)
		}
	})
}

func TestCallsThatHangKeepNobodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(v1.DriverLimits{Concurrency: 4})
		enter := func(token string) error {
			_, err := g.enter(t.Context(), drivers.Credential{"token": []byte(token)})
			return err
		}
		for i, want := range []struct {
			token  string
			passes bool
		}{{"a", true}, {"a", true}, {"a", false}, {"b", true}, {"c", true}, {"d", false}} {
			if _, putOff := errors.AsType[*drivers.RetryAfterError](enter(want.token)); putOff == want.passes {
				t.Errorf("call %d: put off is %t", i, putOff)
			}
		}
		if before := time.Now(); enter("e") == nil || !time.Now().Equal(before) {
			t.Error("a call has waited behind those that hang")
		}
	})
}
