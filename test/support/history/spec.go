package history

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Name is the name of the Cluster.
const Name = "a"

// NewAgent is the agent that Refresh moves to.
const NewAgent = "second"

// A prepared cluster was created with oldVersion and runs startVersion, and has a snapshot of each.
const (
	oldVersion    = "v1.32.3"
	startVersion  = "v1.33.4"
	newVersion    = "v1.34.3"
	oldSnapshot   = "old"
	startSnapshot = "recent"
)

// changedFlag is the flag that ChangeFlags sets, as it appears in a process's arguments.
const changedFlag = "--v=3"

// machineConfig is the simulated driver's config.
type machineConfig struct {
	InstanceType string `json:"instanceType"`
	Fail         string `json:"fail,omitempty"`
	Broken       bool   `json:"broken,omitempty"`
}

func (c machineConfig) forSpec() v1.MachineConfig {
	// Strings and a bool always encode.
	text, _ := json.Marshal(c)
	return v1.MachineConfig{Driver: simulated.Name, Config: &runtime.RawExtension{Raw: text}}
}

// wish is the operator's desired state for the cluster, except for its version.
type wish struct {
	Shape
	workers        int
	replaceWorkers bool
	instanceType   string
	changedFlags   bool
	healthCheck    *v1.HealthCheck
	// mistakes maps each bad config in the spec to the text that identifies it on a machine.
	mistakes map[Variant]string
}

func initialWish(shape Shape, healthCheck *v1.HealthCheck) wish {
	return wish{Shape: shape, workers: 2, instanceType: "small", healthCheck: healthCheck, mistakes: map[Variant]string{}}
}

// writeTo sets all the fields that the wish controls.
func (w wish) writeTo(spec *v1.ClusterSpec) {
	good := machineConfig{InstanceType: w.instanceType}
	pool, plane := good, good
	pool.Fail = w.mistakes[BadPoolConfig]
	plane.Fail = w.mistakes[BadControlPlaneConfig]
	if mark := w.mistakes[BrokenControlPlaneHost]; mark != "" {
		plane.Broken, plane.InstanceType = true, mark
	}
	spec.ControlPlane = &v1.ControlPlanePool{Replicas: new(int32(w.ControlPlane)), Machine: plane.forSpec(), HealthCheck: w.healthCheck}
	if w.Etcd > 0 {
		spec.Etcd = &v1.ControlPlanePool{Replicas: new(int32(w.Etcd)), Machine: good.forSpec(), HealthCheck: w.healthCheck}
	}
	spec.Pools = []v1.Pool{{Name: "w", Replicas: new(int32(w.workers)), Machine: pool.forSpec(), HealthCheck: w.healthCheck}}
	if w.replaceWorkers {
		spec.Pools[0].Strategy.Upgrade = v1.UpgradeReplace
	}
	spec.Components.Etcd.Args = w.args(BadEtcdFlag, false)
	spec.Components.APIServer.Args = w.args(BadAPIServerFlag, w.changedFlags)
	spec.Components.Kubelet.Args = w.args(BadKubeletFlag, w.changedFlags)
}

func (w wish) args(mistake Variant, changed bool) map[string]string {
	args := map[string]string{}
	if mark := w.mistakes[mistake]; mark != "" {
		args[simulation.CrashFlag] = mark
	}
	if changed {
		args["v"] = "3"
	}
	return args
}
