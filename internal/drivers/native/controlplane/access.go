package controlplane

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Clients makes the kubeconfigs and API clients of clusters.
type Clients struct {
	drivers   *drivers.Registry
	workloads workload.Source
	// kubeconfigs spares each step the YAML, which would be most of its work.
	kubeconfigs *lru.Cache
}

// NewClients returns a Clients with an empty cache.
func NewClients(registry *drivers.Registry, workloads workload.Source) Clients {
	return Clients{drivers: registry, workloads: workloads, kubeconfigs: lru.New(16384)}
}

// Access returns what a client needs to use a cluster, or nil until an API server has been ready.
func (k Clients) Access(c *model.Cluster) (*drivers.Access, error) {
	name, servers := c.Request.Cluster.Name, apiServers(c)
	if !c.State.Serving || len(servers) == 0 {
		return nil, nil
	}
	ca := c.State.PKI.ClusterAuthorities()
	key := sha256.Sum256(fmt.Append(nil, name, c.State.Admin, ca, servers))
	kubeconfig, known := k.kubeconfigs.Get(key)
	if !known {
		text, err := pki.Kubeconfig(name+"-admin", c.State.Admin, ca, servers...)
		if err != nil {
			return nil, err
		}
		kubeconfig = text
		k.kubeconfigs.Add(key, text)
	}
	return &drivers.Access{Endpoint: servers[0].URL, CACert: []byte(ca), Kubeconfig: kubeconfig.([]byte)}, nil
}

// apiServers are a kubeconfig's contexts: one for the cluster's endpoint, or else one for each control-plane machine.
func apiServers(c *model.Cluster) (servers []pki.Server) {
	if c.Request.Endpoint != "" {
		return []pki.Server{{Name: c.Request.Cluster.Name, URL: "https://" + c.Request.Endpoint, TLSName: c.State.ServerName}}
	}
	members := c.Nodes.Serving(v1.RoleControlPlane)
	anyJoined := members.Some((*model.Node).Joined)
	for _, n := range members {
		if n.Joined() || !anyJoined {
			servers = append(servers, pki.Server{Name: n.Name, URL: "https://" + apiAddress(n), TLSName: c.State.ServerName})
		}
	}
	return servers
}

func apiAddress(n *model.Node) string {
	return net.JoinHostPort(n.AddressOf(corev1.NodeExternalIP, corev1.NodeInternalIP), nodeconfig.APIPort)
}

// API returns one step's access to a cluster's Kubernetes API. It keeps the first client that it gets.
func (k Clients) API(c *model.Cluster) model.API {
	var kept workload.Client
	return func() (workload.Client, error) {
		if kept != nil {
			return kept, nil
		}
		access, err := k.Access(c)
		if err != nil || access == nil {
			return nil, cmp.Or(err, errors.New("no API server is ready"))
		}
		kept, err = k.workloads.Get(c.Request.Cluster, access.Kubeconfig)
		if failover, ok := kept.(workload.Failover); ok && err == nil && c.Request.Endpoint != "" {
			failover.SetFallbacks(c.Request.Endpoint, k.fallbacks(c))
		}
		return kept, err
	}
}

// fallbacks returns the addresses at which the server can reach the API before the spec's endpoint answers, which may take an add-on.
func (k Clients) fallbacks(c *model.Cluster) (addresses []string) {
	if !c.Request.OwnEndpoint {
		return nil
	}
	for _, n := range c.Nodes.Serving(v1.RoleControlPlane) {
		// The addresses of hosts on this machine lead nowhere from the server's own network.
		if driver, err := k.drivers.MachineDriver(n.Member.Driver); err == nil && !driver.Info().Local {
			addresses = append(addresses, apiAddress(n))
		}
	}
	return addresses
}
