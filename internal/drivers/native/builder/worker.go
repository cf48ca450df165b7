package builder

import (
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
)

// forWorker leaves of the control plane only what a worker needs: the API servers' addresses, the CA certificates to trust,
// and the CA that issues its certificates. A worker's node config therefore cannot depend on etcd, or hold another of the cluster's keys.
func forWorker(input nodeconfig.Cluster) nodeconfig.Cluster {
	keys := &nodeconfig.PKI{Cluster: input.PKI.Cluster}
	if trusted := input.PKI.Trusted; trusted != nil {
		keys.Trusted = &nodeconfig.PKI{Cluster: pki.Pair{Cert: trusted.Cluster.Cert}}
	}
	input.PKI = keys
	input.EtcdServers = nil
	return input
}
