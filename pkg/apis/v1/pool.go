package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Pool is a group of like worker machines. It becomes the MachineDeployment <cluster>-<name>.
type Pool struct {
	// The pool's name, unique in the cluster.
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// How many machines the pool has. With autoscale, how many it starts with.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=5000
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// Leaves the number of machines to the cluster autoscaler, within these bounds.
	// +optional
	Autoscale *Autoscale `json:"autoscale,omitempty"`
	// How the machines are made. A change replaces them.
	Machine MachineConfig `json:"machine"`

	NodeOptions `json:",inline"`
	NodeConfig  `json:",inline"`

	// How machines are replaced.
	// +optional
	Strategy Strategy `json:"strategy,omitzero"`
	// Replaces machines that stay unhealthy.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`
	// Holds the pool's rollouts. It still scales.
	// +optional
	Paused bool `json:"paused,omitempty"`
}

// ControlPlanePool describes the control-plane or etcd machines. It becomes a ControlPlane.
type ControlPlanePool struct {
	// How many machines there are: an odd number, so that etcd has a clear majority.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +kubebuilder:validation:XValidation:rule="self % 2 == 1",message="must be odd: an even number of members survives no more failures than one fewer"
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// What the machines run. If left out: etcd for spec.etcd, and for
	// spec.controlPlane controlplane, with etcd unless spec.etcd is given. Add
	// worker to let ordinary pods run there. A change replaces the machines.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	Roles []Role `json:"roles,omitempty"`
	// How the machines are made. A change replaces them, one at a time.
	Machine MachineConfig `json:"machine"`

	NodeOptions `json:",inline"`
	NodeConfig  `json:",inline"`

	// Replaces machines that stay unhealthy.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`
}

// Autoscale bounds the size of a pool.
//
// +kubebuilder:validation:XValidation:rule="self.min <= self.max",message="min must not exceed max"
type Autoscale struct {
	// The fewest machines.
	// +kubebuilder:validation:Minimum=0
	Min int32 `json:"min"`
	// The most machines.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5000
	Max int32 `json:"max"`
}

// StrategyType says when outdated machines are replaced.
//
// +kubebuilder:validation:Enum=RollingUpdate;OnDelete
type StrategyType string

// The strategies.
const (
	StrategyRollingUpdate StrategyType = "RollingUpdate"
	StrategyOnDelete      StrategyType = "OnDelete"
)

// UpgradeMethod says how machines get a new Kubernetes version.
//
// +kubebuilder:validation:Enum=InPlace;Replace
type UpgradeMethod string

// The methods.
const (
	UpgradeInPlace UpgradeMethod = "InPlace"
	UpgradeReplace UpgradeMethod = "Replace"
)

// DeletePolicy says which machines go when a set shrinks.
//
// +kubebuilder:validation:Enum=Newest;Oldest;Random
type DeletePolicy string

// The delete policies.
const (
	DeleteNewest DeletePolicy = "Newest"
	DeleteOldest DeletePolicy = "Oldest"
	DeleteRandom DeletePolicy = "Random"
)

// Strategy says how a pool's machines are replaced.
type Strategy struct {
	// RollingUpdate, the default, replaces outdated machines by itself; OnDelete only when you delete them.
	// +optional
	Type StrategyType `json:"type,omitempty"`
	// How machines get a new Kubernetes version. InPlace if left out.
	// +optional
	Upgrade UpgradeMethod `json:"upgrade,omitempty"`
	// How many machines may exist beyond replicas: a number, or a percentage rounded up. 1 if left out.
	// +optional
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`
	// How many of replicas may be unavailable: a number, or a percentage rounded down. 0 if left out.
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// How long a node must be Ready before it counts as available.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`
	// How long a rollout may make no progress before it is reported as stuck. 1800 if left out.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ProgressDeadlineSeconds *int32 `json:"progressDeadlineSeconds,omitempty"`
	// Which machines go when the pool shrinks, after those that are annotated
	// slipway.dev/delete-machine and those that are unhealthy. Newest if left out.
	// +optional
	DeletePolicy DeletePolicy `json:"deletePolicy,omitempty"`
}

// HealthCheck says when unhealthy machines are replaced.
type HealthCheck struct {
	// Whether machines are replaced. If left out they are, unless the driver's hosts are people's own.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
	// How long a node may be not Ready. 5m if left out.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	NotReadyTimeout *metav1.Duration `json:"notReadyTimeout,omitempty"`
	// How long a new machine may take to join. 20m if left out.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	JoinTimeout *metav1.Duration `json:"joinTimeout,omitempty"`
	// How many machines are replaced at once. 1 if left out.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxConcurrent *int32 `json:"maxConcurrent,omitempty"`
	// With more unhealthy machines than this, none is replaced: a number, or a percentage rounded up. 40% if left out.
	// +optional
	MaxUnhealthy *intstr.IntOrString `json:"maxUnhealthy,omitempty"`
}
