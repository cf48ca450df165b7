// Package rollout decides which machines are created, deleted or restarted in place. Its functions are pure, and each decision
// comes with its reason. The controllers and the native engine both use it, so that they draw on one disruption budget.
package rollout

import (
	"cmp"
	"hash/crc32"
	"slices"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Machine is what decisions know of a Machine.
type Machine struct {
	Name    string
	Created time.Time
	Zone    string
	// Deleting machines count for nothing but the surge.
	Deleting bool
	// Marked machines are deleted first.
	Marked bool
	// HoldsData machines have claimed volumes on their nodes. They are deleted last, and only a person deletes them.
	HoldsData bool
	// Stopped is true if someone has stopped its instance. It is not remediated.
	Stopped bool
	// Started is when its instance was started again after a stop, or zero.
	Started time.Time
	// Paused machines are not remediated.
	Paused bool
	// Unplugged machines lack only a network plugin, as their replacements would.
	Unplugged bool
	// Joined is true once it has had a Node.
	Joined bool
	// Ready is true while its Node is. Since is when that last changed.
	Ready bool
	Since time.Time
	// Failed is true if it counts as not Ready because its etcd member or a control-plane component is down.
	Failed bool
	// BlocksJoins is true if no new machine can join until it has recovered or gone.
	BlocksJoins bool
	// Available is true once it has been Ready for long enough.
	Available bool
	// Unseen is true while its cluster cannot be seen, so that nothing is known of its Node.
	Unseen bool
	// Missing is true if its instance is confirmed to be gone, and Invalid if its config can never work.
	Missing, Invalid bool
}

// Active returns the machines that are not being deleted.
func Active(machines []Machine) []Machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m Machine) bool { return m.Deleting })
}

func count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

// first sorts true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// Victims returns the active machines in the order in which they are deleted when a pool shrinks: those that
// are marked, then those that hold no data; of each, those that serve least, and then by the policy.
func Victims(machines []Machine, policy v1.DeletePolicy) []Machine {
	order := Active(machines)
	slices.SortFunc(order, func(a, b Machine) int { return compareVictims(a, b, policy) })
	return order
}

func compareVictims(a, b Machine, policy v1.DeletePolicy) int {
	byPolicy := b.Created.Compare(a.Created)
	switch policy {
	case v1.DeleteOldest:
		byPolicy = -byPolicy
	case v1.DeleteRandom:
		// Names are random, and this way two controllers agree.
		byPolicy = cmp.Compare(crc32.ChecksumIEEE([]byte(a.Name)), crc32.ChecksumIEEE([]byte(b.Name)))
	}
	return cmp.Or(first(a.Marked, b.Marked), first(!a.HoldsData, !b.HoldsData), first(a.Missing || a.Invalid, b.Missing || b.Invalid),
		first(!a.Joined, !b.Joined), first(!a.Ready, !b.Ready), first(!a.Available, !b.Available), byPolicy, cmp.Compare(a.Name, b.Name))
}
