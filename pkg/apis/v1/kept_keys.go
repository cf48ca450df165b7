package v1

// The labels of a Secret in which Slipway keeps keys that may still be needed after their cluster has stopped using them.
// No finalizer holds such a Secret, and only a person deletes one that has outlived its Cluster.
const (
	// LabelKeptKeys marks the Secret. Its value is the version of the format, "1".
	LabelKeptKeys = "slipway.dev/kept-keys"
	// LabelKeptForNamespace is the namespace of the Cluster that the keys belong to.
	LabelKeptForNamespace = "slipway.dev/kept-for-namespace"
	// LabelKeptForCluster is the name of that Cluster.
	LabelKeptForCluster = "slipway.dev/kept-for-cluster"
)
