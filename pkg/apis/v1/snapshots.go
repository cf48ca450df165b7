package v1

// Snapshots says when etcd is saved and where to. Each etcd machine keeps its own.
type Snapshots struct {
	// A cron schedule in UTC, such as "0 */6 * * *", or an interval such as "@every 12h". If left out, snapshots are taken only on demand and before upgrades.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Schedule string `json:"schedule,omitempty"`
	// How many of each machine's scheduled snapshots are kept. 5 if left out.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Retention int32 `json:"retention,omitempty"`
	// Where a copy of each snapshot goes.
	// +optional
	S3 *S3 `json:"s3,omitempty"`
	// A Secret of type slipway.dev/snapshot-key in this namespace, whose value key encrypts
	// the snapshots. If left out, <cluster>-snapshot-key is made. Keep a copy elsewhere.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	KeySecret string `json:"keySecret,omitempty"`
}

// S3 is a place in S3-compatible storage.
type S3 struct {
	// The server as host or host:port. s3.amazonaws.com if left out.
	// +kubebuilder:validation:MaxLength=259
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// The bucket, which must exist.
	// +kubebuilder:validation:MinLength=3
	// +kubebuilder:validation:MaxLength=63
	Bucket string `json:"bucket"`
	// What the objects' names start with. The cluster's name follows it.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Folder string `json:"folder,omitempty"`
	// The bucket's region. It is looked up if left out.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Region string `json:"region,omitempty"`
	// A Secret of type slipway.dev/s3 in this namespace, with the keys accessKey and secretKey.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	CredentialSecret string `json:"credentialSecret"`
	// PEM certificates of the authorities to trust for the server.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	CACert string `json:"caCert,omitempty"`
	// Speaks HTTP without TLS to the server.
	// +optional
	PlainHTTP bool `json:"plainHTTP,omitempty"`
}
