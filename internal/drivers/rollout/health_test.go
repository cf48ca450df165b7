package rollout_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestJudge(t *testing.T) {
	now := time.Now()
	down := rollout.Machine{Name: "down", Joined: true, Since: now.Add(-time.Hour)}
	never := rollout.Machine{Name: "never", Created: now.Add(-time.Hour)}
	for name, c := range map[string]struct {
		health  rollout.Health
		replace int
		held    string
	}{
		"one that stays down":        {health: rollout.Health{Machines: machines(1, down)}, replace: 1},
		"one that is briefly down":   {health: rollout.Health{Machines: machines(1, rollout.Machine{Joined: true, Since: now})}},
		"one whose instance is gone": {health: rollout.Health{Machines: machines(1, rollout.Machine{Joined: true, Since: now, Missing: true})}, replace: 1},
		"one that can never work":    {health: rollout.Health{Machines: machines(1, rollout.Machine{Invalid: true})}},
		"one at a time":              {health: rollout.Health{Machines: machines(2, down)}, replace: 1, held: "once the machines before it"},
		"two if asked":               {health: rollout.Health{Machines: machines(2, down), Check: v1.HealthCheck{MaxConcurrent: new(int32(2))}}, replace: 2},
		"too many": {
			health: rollout.Health{Machines: machines(2, down), Check: v1.HealthCheck{MaxUnhealthy: new(intstr.FromInt32(1))}}, held: "maxUnhealthy",
		},
		"an unseen cluster":       {health: rollout.Health{Machines: []rollout.Machine{down, {Unseen: true}}}, held: "cannot be seen"},
		"a cluster that is young": {health: rollout.Health{Machines: machines(1, never), JoinableSince: now}},
		"a second try must wait":  {health: rollout.Health{Machines: machines(1, never), Retries: rollout.Retries{Count: 1, Last: now}}, held: "after a pause"},
		"a sixth is not made":     {health: rollout.Health{Machines: machines(1, never), Retries: rollout.Retries{Count: 5}}, held: "no more are tried"},
	} {
		c.health.Now, c.health.Machines = now, slices.Concat(c.health.Machines, machines(4, well))
		if got := rollout.Judge(c.health); len(got.Replace) != c.replace || !strings.Contains(got.Held, c.held) || c.held == "" && got.Held != "" {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
