package v1

// The labels of a Secret in which Slipway retains keys that may still be needed after their cluster has stopped using them. Such a Secret
// has no finalizer. Once it has outlived its Cluster, only a user deletes it.
const (
	// LabelKeptKeys marks the Secret. Its value is the version of the format, "1".
	LabelKeptKeys = "slipway.dev/kept-keys"
	// LabelKeptForNamespace is the namespace of the Cluster that the keys belong to.
	LabelKeptForNamespace = "slipway.dev/kept-for-namespace"
	// LabelKeptForCluster is the name of that Cluster.
	LabelKeptForCluster = "slipway.dev/kept-for-cluster"
)
