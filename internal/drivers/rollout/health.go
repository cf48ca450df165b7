package rollout

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	defaultNotReadyTimeout = 5 * time.Minute
	defaultJoinTimeout     = 20 * time.Minute
	// Replacements that fail in their turn are spaced from firstRetry on, doubling, and end after maxRetries.
	firstRetry = time.Minute
	maxRetries = 5
)

// Retries records the replacements of machines that had never joined.
type Retries struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// Health is what a health check looks at.
type Health struct {
	Check    v1.HealthCheck
	Machines []Machine
	// JoinableSince is when the cluster could first take machines.
	JoinableSince time.Time
	Retries       Retries
	Now           time.Time
}

// Replacement is a machine to delete, and why.
type Replacement struct {
	Machine
	Reason string
}

// Verdict is the outcome of a health check.
type Verdict struct {
	Replace []Replacement
	// Held says why unhealthy machines are left alone.
	Held string
	// Stalled is true if that lasts until a person acts, or machines recover.
	Stalled bool
	// HoldingData names the unhealthy machines that are left alone because of their volumes.
	HoldingData []string
	// Recheck, if positive, is when time alone changes the verdict.
	Recheck time.Duration
}

func (v *Verdict) recheck(after time.Duration) {
	if v.Recheck == 0 || after < v.Recheck {
		v.Recheck = after
	}
}

// diagnose says why a machine is unhealthy, or "" if it is not or not yet.
func (h Health) diagnose(m Machine, verdict *Verdict) string {
	since, limit, what := m.Since, defaultNotReadyTimeout, "its Node has not been Ready for %s"
	if m.Failed {
		what = "its etcd member or a control-plane component has been down for %s"
	}
	if h.Check.NotReadyTimeout != nil {
		limit = h.Check.NotReadyTimeout.Duration
	}
	if !m.Joined {
		since, limit, what = m.Created, defaultJoinTimeout, "it has not joined in %s"
		if since.Before(h.JoinableSince) {
			since = h.JoinableSince
		}
		if h.Check.JoinTimeout != nil {
			limit = h.Check.JoinTimeout.Duration
		}
	}
	if since.Before(m.Started) {
		since = m.Started
	}
	switch left := since.Add(limit).Sub(h.Now); {
	case m.Ready || m.Invalid || m.Paused:
		return ""
	case m.Missing:
		return "its instance is gone"
	case m.Unplugged || m.Stopped:
		return ""
	case left > 0:
		verdict.recheck(left)
		return ""
	}
	return fmt.Sprintf(what, limit)
}

// Judge says which machines to replace.
func Judge(h Health) (verdict Verdict) {
	active := Active(h.Machines)
	if count(active, func(m Machine) bool { return m.Unseen }) > 0 {
		return Verdict{Held: "no machine is replaced while the cluster cannot be seen"}
	}
	var unhealthy []Replacement
	for _, m := range active {
		switch reason := h.diagnose(m, &verdict); {
		case reason == "":
		case m.HoldsData:
			verdict.HoldingData = append(verdict.HoldingData, m.Name)
		default:
			unhealthy = append(unhealthy, Replacement{m, reason})
		}
	}
	if len(unhealthy) == 0 {
		return verdict
	}
	// Machines that went down together reach their time-outs apart, so all that are down count.
	down := max(len(unhealthy), count(active, func(m Machine) bool { return m.Joined && !m.Ready && !m.Unplugged && !m.Stopped }))
	tolerated, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(h.Check.MaxUnhealthy, intstr.FromString("40%")), len(active), true)
	if down > tolerated {
		verdict.Held = fmt.Sprintf("%d of %d machines are unhealthy, more than maxUnhealthy allows, so none is replaced", down, len(active))
		verdict.Stalled = true
		return verdict
	}
	slots := 1
	if h.Check.MaxConcurrent != nil {
		slots = int(*h.Check.MaxConcurrent)
	}
	// A replacement lasts from the deletion of the old machine until the new one has joined.
	leaving := count(h.Machines, func(m Machine) bool { return m.Deleting && !m.Ready && !m.HoldsData })
	joining := count(active, func(m Machine) bool { return !m.Joined && !m.Invalid && !m.Stopped && h.diagnose(m, &Verdict{}) == "" })
	slots -= max(leaving, joining)
	wait := h.Retries.Last.Add(firstRetry << min(h.Retries.Count, maxRetries) / 2).Sub(h.Now)
	for _, candidate := range unhealthy {
		switch {
		case !candidate.Joined && h.Retries.Count >= maxRetries:
			verdict.Held = fmt.Sprintf("%d replacements in a row did not join, so no more are tried; correct the machine's config, or delete %s",
				h.Retries.Count, candidate.Name)
			verdict.Stalled = true
		case !candidate.Joined && h.Retries.Count > 0 && wait > 0:
			verdict.Held = fmt.Sprintf("the last replacement did not join either, so %s is replaced after a pause", candidate.Name)
			verdict.recheck(wait)
		// The replacements that have the slots cannot finish before such a machine has gone.
		case len(verdict.Replace) >= slots && !candidate.BlocksJoins:
			verdict.Held = candidate.Name + " is replaced once the machines before it are"
		default:
			verdict.Replace = append(verdict.Replace, candidate)
		}
	}
	return verdict
}
