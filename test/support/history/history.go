// Package history takes a simulated cluster through an activity and two faults, from its operator's point of view. It checks that Slipway
// does no harm at any step, and that the cluster becomes Ready without help once its spec is valid and etcd has a quorum. The caller
// supplies the API server and runs the controllers.
package history

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// History is the scenario for one cluster.
type History struct {
	Shape Shape
	// ReplaceWorkers makes the pool upgrade by replacement instead of in place.
	ReplaceWorkers bool
	Activity       Activity
	Faults         []Fault
}

// Shape counts a cluster's machines, except for its two workers. Without Etcd machines, etcd is stacked on the control plane.
type Shape struct{ ControlPlane, Etcd int }

// Activity is the change that the operator requests at the start.
type Activity string

// The activities.
const (
	Idle                 Activity = "no activity"
	ScaleControlPlane    Activity = "scale the control plane"
	ScalePool            Activity = "scale the pool"
	ChangeFlags          Activity = "change flags"
	ChangeInstanceType   Activity = "change the instance type"
	Upgrade              Activity = "upgrade"
	Restore              Activity = "restore"
	RestoreBeforeUpgrade Activity = "restore to before an upgrade"
	Rotate               Activity = "rotate the CAs and keys"
	// Refresh needs a server that has been restarted with NewAgent. Generate never chooses it.
	Refresh Activity = "refresh"
)

// Variant is one way for a fault to happen.
type Variant string

// The variants.
const (
	HostCrashes Variant = "an etcd host crashes"
	EtcdHangs   Variant = "an etcd member hangs"

	DataDeleted   Variant = "an etcd member's data is deleted"
	DataCorrupted Variant = "an etcd member's data is corrupted"

	ControlPlaneNodeDeleted Variant = "a control-plane or etcd Node is deleted"
	WorkerNodeDeleted       Variant = "a worker's Node is deleted"

	EtcdMachineDeleted          Variant = "one etcd Machine is deleted"
	ControlPlaneMachinesDeleted Variant = "all control-plane Machines are deleted"
	WorkerMachinesDeleted       Variant = "all worker Machines are deleted"
	AllMachinesDeleted          Variant = "all Machines are deleted"

	BadEtcdFlag            Variant = "a flag crashes etcd"
	BadAPIServerFlag       Variant = "a flag crashes the API server"
	BadKubeletFlag         Variant = "a flag crashes the kubelet"
	BadPoolConfig          Variant = "the pool's machines cannot be created"
	BadControlPlaneConfig  Variant = "the control plane's machines cannot be created"
	BrokenControlPlaneHost Variant = "the control plane's new machines do not join"
)

// Kind is a family of faults.
type Kind struct {
	Name     string
	Variants []Variant
}

// Kinds are the families of faults. Every pair of them is tested.
var Kinds = []Kind{
	{"member down", []Variant{HostCrashes, EtcdHangs}},
	{"data lost", []Variant{DataDeleted, DataCorrupted}},
	{"Node deleted", []Variant{ControlPlaneNodeDeleted, WorkerNodeDeleted}},
	{"Machines deleted", []Variant{EtcdMachineDeleted, ControlPlaneMachinesDeleted, WorkerMachinesDeleted, AllMachinesDeleted}},
	{"bad config", []Variant{BadEtcdFlag, BadAPIServerFlag, BadKubeletFlag, BadPoolConfig, BadControlPlaneConfig, BrokenControlPlaneHost}},
}

// Fault is one failure. It is due after Steps server steps or after the time Within, whichever comes first, counted from the previous
// fault. If it is not possible then, it happens as soon as it is.
type Fault struct {
	Variant Variant
	Steps   int
	Within  time.Duration
	// Victim selects one of the machines that the fault could hit, in the order of their names.
	Victim int
	// Lasts is how long a member stays down, or how long a bad config stays in the spec after it has reached a machine. If it is zero, a
	// member comes back only if etcd has no quorum without it.
	Lasts time.Duration
}

// activityFamilies are used in rotation.
var activityFamilies = [][]Activity{
	{Idle},
	{ScaleControlPlane, ScalePool},
	{ChangeFlags, ChangeInstanceType},
	{Upgrade},
	{Restore, RestoreBeforeUpgrade},
	{Rotate},
}

// activitySteps is roughly how many steps the server takes for each activity, with three members and no fault.
var activitySteps = map[Activity]int{
	Idle: 1, ScaleControlPlane: 70, ScalePool: 25, ChangeFlags: 50, ChangeInstanceType: 250,
	Upgrade: 130, Restore: 50, RestoreBeforeUpgrade: 50, Rotate: 180, Refresh: 50,
}

// shapes lists three stacked members most often, because that topology allows the most repairs.
var shapes = []Shape{{3, 0}, {3, 0}, {3, 0}, {3, 0}, {3, 0}, {1, 0}, {1, 3}, {3, 3}}

// Pairs is the number of consecutive seeds that cover every ordered pair of Kinds.
// Since it shares no factor with the number of activity families, six times as many cover every pair in each family.
var Pairs = len(Kinds) * len(Kinds)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// Generate returns the history of a seed.
func Generate(seed int) History {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	activity := pick(random, activityFamilies[seed%len(activityFamilies)]...)
	first := Fault{
		Variant: pick(random, Kinds[seed%len(Kinds)].Variants...),
		Steps:   random.IntN(activitySteps[activity]),
		Within:  time.Minute,
	}
	second := Fault{
		Variant: pick(random, Kinds[seed/len(Kinds)%len(Kinds)].Variants...),
		Steps:   pick(random, 0, random.IntN(15), random.IntN(80)),
		// The longer delay lets the repair of the first fault begin.
		Within: pick(random, time.Minute, 7*time.Minute, 7*time.Minute),
	}
	h := History{
		Shape:    pick(random, shapes...),
		Activity: activity,
		Faults:   []Fault{first, second},
	}
	changesVersion := h.Activity == Upgrade || h.Activity == RestoreBeforeUpgrade
	h.ReplaceWorkers = changesVersion && pick(random, false, true)
	for i := range h.Faults {
		h.Faults[i].Victim = random.IntN(60)
		h.Faults[i].Lasts = pick(random, 0, 0, time.Minute, 6*time.Minute)
	}
	return h
}

// GenerateRefresh returns a refresh with the shape and the faults of a seed.
func GenerateRefresh(seed int) History {
	h := Generate(seed)
	h.Activity, h.ReplaceWorkers = Refresh, false
	h.Faults[0].Steps = rand.New(rand.NewPCG(uint64(seed), 1)).IntN(activitySteps[Refresh])
	return h
}

func (s Shape) String() string {
	if s.Etcd == 0 {
		return fmt.Sprintf("%d stacked", s.ControlPlane)
	}
	return fmt.Sprintf("%d control-plane and %d etcd", s.ControlPlane, s.Etcd)
}

func (h History) String() string {
	workers := "in place"
	if h.ReplaceWorkers {
		workers = "by replacement"
	}
	text := fmt.Sprintf("%s, workers %s; %s", h.Shape, workers, h.Activity)
	for _, fault := range h.Faults {
		text += fmt.Sprintf("; after %d steps %s", fault.Steps, fault.Variant)
	}
	return text
}
