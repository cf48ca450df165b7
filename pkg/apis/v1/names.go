package v1

import corev1 "k8s.io/api/core/v1"

// Labels that Slipway sets.
const (
	// LabelCluster names the Cluster that an object belongs to.
	LabelCluster = "slipway.dev/cluster"
	// LabelPool names the pool that a MachineDeployment, MachineSet, Machine or Node belongs to.
	LabelPool = "slipway.dev/pool"
	// LabelControlPlane names the ControlPlane that a Machine belongs to.
	LabelControlPlane = "slipway.dev/control-plane"
	// LabelInterruptible is "true" on Machines and Nodes that their provider may reclaim, such as spot instances.
	LabelInterruptible = "slipway.dev/interruptible"
)

// Annotations that Slipway sets or reads.
const (
	// AnnotationID holds the ID of a Cluster or Machine. Instances carry it, and
	// unlike metadata.uid it survives a move or a restore.
	AnnotationID = "slipway.dev/id"
	// AnnotationClusterID holds, on a Machine, the ID of the Cluster that it was created for.
	AnnotationClusterID = "slipway.dev/cluster-id"
	// AnnotationInitialized marks a Cluster that has held data. It never gets a
	// new certificate authority or an empty etcd again.
	AnnotationInitialized = "slipway.dev/initialized"
	// AnnotationPaused pauses all changes to the object that carries it.
	AnnotationPaused = "slipway.dev/paused"
	// AnnotationAbandon lets the deletion of a Cluster or Machine finish even though its driver cannot confirm that everything is deleted.
	AnnotationAbandon = "slipway.dev/abandon"
	// AnnotationRetry ends the backoff of a Cluster or Machine after a failure. Slipway removes it.
	AnnotationRetry = "slipway.dev/retry"
	// AnnotationApprovedPlan holds the hash of the plan that is approved for a Cluster.
	AnnotationApprovedPlan = "slipway.dev/approved-plan"
	// AnnotationForceUpgrade names a version that a Cluster may be upgraded to even though APIs that it removes have been used.
	AnnotationForceUpgrade = "slipway.dev/force-upgrade"
	// AnnotationDeleteSnapshot requests the deletion of an EtcdSnapshot's data, on its machine and in S3.
	AnnotationDeleteSnapshot = "slipway.dev/delete-snapshot"
	// AnnotationDeleteMachine marks the Machine to delete first when scaling down.
	AnnotationDeleteMachine = "slipway.dev/delete-machine"
	// AnnotationExcludeDrain makes a Machine's deletion skip the drain.
	AnnotationExcludeDrain = "slipway.dev/exclude-node-draining"
	// AnnotationRestartedAt on a machine template replaces the machines when it changes.
	AnnotationRestartedAt = "slipway.dev/restarted-at"
	// AnnotationAutoscaleMin is the smallest size that the cluster autoscaler may give a pool.
	AnnotationAutoscaleMin = "slipway.dev/cluster-api-autoscaler-node-group-min-size"
	// AnnotationAutoscaleMax is the largest size that the cluster autoscaler may give a pool.
	AnnotationAutoscaleMax = "slipway.dev/cluster-api-autoscaler-node-group-max-size"
)

// Finalizer blocks an object's deletion until the resources that it represents are removed.
const Finalizer = "slipway.dev/cleanup"

// The preTerminate hook that keeps a Machine's instance until the engine has removed the machine from its cluster.
const (
	LeaveHookName  = "leave-cluster"
	LeaveHookOwner = "slipway.dev/provisioner"
)

// Types of Secret. A spec can name only a Secret of the type for that purpose.
const (
	SecretTypeCredential  corev1.SecretType = "slipway.dev/credential"
	SecretTypeKubeconfig  corev1.SecretType = "slipway.dev/kubeconfig"
	SecretTypeRegistry    corev1.SecretType = "slipway.dev/registry"
	SecretTypeAddon       corev1.SecretType = "slipway.dev/addon"
	SecretTypeSSH         corev1.SecretType = "slipway.dev/ssh"
	SecretTypeBootstrap   corev1.SecretType = "slipway.dev/bootstrap"
	SecretTypeS3          corev1.SecretType = "slipway.dev/s3"
	SecretTypeSnapshotKey corev1.SecretType = "slipway.dev/snapshot-key"
	SecretTypeProxy       corev1.SecretType = "slipway.dev/proxy"
	SecretTypeCA          corev1.SecretType = "slipway.dev/ca"
	SecretTypeState       corev1.SecretType = "slipway.dev/state"
)

// KubeconfigKey is the key of the kubeconfig in a Secret of type SecretTypeKubeconfig.
const KubeconfigKey = "value"

// KubeconfigSecretName names the Secret that holds a cluster's admin kubeconfig.
func KubeconfigSecretName(cluster string) string { return cluster + "-kubeconfig" }

// SnapshotKeySecretName names the Secret that is created for a cluster's snapshot encryption key, which is stored under SnapshotKey.
func SnapshotKeySecretName(cluster string) string { return cluster + "-snapshot-key" }

// SnapshotKey is the key of the value in a Secret of type SecretTypeSnapshotKey.
const SnapshotKey = "key"

// StateSecretName names the Secret that holds a cluster's state.
func StateSecretName(cluster string) string { return cluster + "-state" }

// ControlPlaneName names the ControlPlane created from a Cluster's spec.controlPlane.
func ControlPlaneName(cluster string) string { return cluster + "-control-plane" }

// EtcdName names the ControlPlane created from a Cluster's spec.etcd.
func EtcdName(cluster string) string { return cluster + "-etcd" }

// PoolName names the MachineDeployment created from one of a Cluster's pools.
func PoolName(cluster, pool string) string { return cluster + "-" + pool }
