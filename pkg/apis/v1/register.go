package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of every Slipway resource.
const GroupName = "slipway.dev"

// GroupVersion is the group and version of this package's resources.
var GroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1"}

// AddToScheme registers this package's resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&Cluster{}, &ClusterList{},
		&ControlPlane{}, &ControlPlaneList{},
		&MachineDeployment{}, &MachineDeploymentList{},
		&MachineSet{}, &MachineSetList{},
		&Machine{}, &MachineList{},
		&Host{}, &HostList{},
		&EtcdSnapshot{}, &EtcdSnapshotList{},
		&Operation{}, &OperationList{},
		&Setting{}, &SettingList{},
		&Driver{}, &DriverList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
