package native

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestAPlanWalksThroughEveryMinorVersionAndCallsNoAgent(t *testing.T) {
	keys, err := nodeconfig.NewPKI("a", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	for version, want := range map[string]string{
		fake.Version: "[]",
		"v1.34.3":    "[Check Snapshot Drain Drain]",
		"v1.35.0":    "[Check Snapshot Drain Drain Check Snapshot Drain Drain]",
		"v1.33.0":    "refused",
	} {
		c, calls := fake.Cluster(fake.Server("a"), fake.Worker("v"), fake.Worker("w"))
		r := c.Request
		r.Config.Version = version
		r.Config.Pins = map[string]string{model.RevisionKey: "1"}
		r.Config.Network = v1.Network{PodCIDRs: []string{"10.42.0.0/16"}, ServiceCIDRs: []string{"10.43.0.0/16"}, Domain: "cluster.local"}
		c.State.PKI, c.State.Network = keys, r.Config.Network
		for _, n := range c.Nodes {
			n.IssuedAt, n.Expires = time.Now(), time.Now().AddDate(1, 0, 0)
			r.Members = append(r.Members, n.Member)
		}
		if r.State, err = json.Marshal(c.State); err != nil {
			t.Fatal(err)
		}
		actions, err := New(Options{Drivers: fake.Drivers(c), Clock: clock.RealClock{}}).(*engine).Plan(t.Context(), r)
		var verbs []v1.Verb
		for _, action := range actions {
			if action.Verb != v1.VerbRestart && action.Verb != v1.VerbUpdate {
				verbs = append(verbs, action.Verb)
			}
		}
		got := fmt.Sprint(verbs)
		if errors.Is(err, drivers.ErrInvalidConfig) {
			got = "refused"
		}
		if got != want || calls.String() != "" {
			t.Errorf("%s: got %s, and called %q: %v", version, got, calls, err)
		}
	}
}
