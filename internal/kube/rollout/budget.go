package rollout

// room returns how many more of a pool's machines may be taken out of service while some already are.
// A pool whose maxUnavailable is 0 relies on a surge. Work that cannot surge takes one machine at a time.
func room(maxUnavailable, unavailable int) int { return max(maxUnavailable, 1) - unavailable }
