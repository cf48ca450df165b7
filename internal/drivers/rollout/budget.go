package rollout

import (
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Limits resolves a strategy's numbers and percentages for a size.
func Limits(strategy v1.Strategy, replicas int) (surge, unavailable int) {
	// Validation has refused what cannot be resolved.
	surge, _ = intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(strategy.MaxSurge, intstr.FromInt32(1)), replicas, true)
	unavailable, _ = intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(strategy.MaxUnavailable, intstr.FromInt32(0)), replicas, false)
	if surge == 0 && unavailable == 0 {
		unavailable = 1
	}
	return surge, min(unavailable, replicas)
}

// room returns how many more of a pool's machines may be taken out of service while some already are.
// A pool whose maxUnavailable is 0 relies on a surge. Work that cannot surge takes one machine at a time.
func room(maxUnavailable, unavailable int) int { return max(maxUnavailable, 1) - unavailable }
