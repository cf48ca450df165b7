// Package client is the typed client for the management cluster.
package client

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Scheme knows Slipway's kinds and those built into Kubernetes.
var Scheme = runtime.NewScheme()

var parameters = runtime.NewParameterCodec(Scheme)

func init() {
	utilruntime.Must(kubescheme.AddToScheme(Scheme))
	utilruntime.Must(v1.AddToScheme(Scheme))
}

// Client reads and writes a management cluster, without a cache.
type Client struct {
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	slipway rest.Interface
}

// New returns a Client. It leaves rate limiting to the API server's priority and fairness.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("client for %s: %w", config.Host, err)
	}
	c := &Client{Config: config}
	if c.Kube, err = kubernetes.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.Dynamic, err = dynamic.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	own := rest.CopyConfig(config)
	own.GroupVersion = &v1.GroupVersion
	own.APIPath = "/apis"
	own.ContentType = runtime.ContentTypeJSON
	own.NegotiatedSerializer = serializer.NewCodecFactory(Scheme).WithoutConversion()
	if c.slipway, err = rest.RESTClientForConfigAndClient(own, httpClient); err != nil {
		return nil, err
	}
	return c, nil
}

// Clusters returns the client for Clusters in a namespace, or in all if it is empty.
func (c *Client) Clusters(namespace string) *gentype.ClientWithList[*v1.Cluster, *v1.ClusterList] {
	return gentype.NewClientWithList("clusters", c.slipway, parameters, namespace, zero[v1.Cluster], zero[v1.ClusterList])
}

// ControlPlanes returns the client for ControlPlanes in a namespace, or in all if it is empty.
func (c *Client) ControlPlanes(namespace string) *gentype.ClientWithList[*v1.ControlPlane, *v1.ControlPlaneList] {
	return gentype.NewClientWithList("controlplanes", c.slipway, parameters, namespace, zero[v1.ControlPlane], zero[v1.ControlPlaneList])
}

// MachineDeployments returns the client for MachineDeployments in a namespace, or in all if it is empty.
func (c *Client) MachineDeployments(namespace string) *gentype.ClientWithList[*v1.MachineDeployment, *v1.MachineDeploymentList] {
	return gentype.NewClientWithList("machinedeployments", c.slipway, parameters, namespace, zero[v1.MachineDeployment], zero[v1.MachineDeploymentList])
}

// MachineSets returns the client for MachineSets in a namespace, or in all if it is empty.
func (c *Client) MachineSets(namespace string) *gentype.ClientWithList[*v1.MachineSet, *v1.MachineSetList] {
	return gentype.NewClientWithList("machinesets", c.slipway, parameters, namespace, zero[v1.MachineSet], zero[v1.MachineSetList])
}

// Machines returns the client for Machines in a namespace, or in all if it is empty.
func (c *Client) Machines(namespace string) *gentype.ClientWithList[*v1.Machine, *v1.MachineList] {
	return gentype.NewClientWithList("machines", c.slipway, parameters, namespace, zero[v1.Machine], zero[v1.MachineList])
}

// Hosts returns the client for Hosts in a namespace, or in all if it is empty.
func (c *Client) Hosts(namespace string) *gentype.ClientWithList[*v1.Host, *v1.HostList] {
	return gentype.NewClientWithList("hosts", c.slipway, parameters, namespace, zero[v1.Host], zero[v1.HostList])
}

// EtcdSnapshots returns the client for EtcdSnapshots in a namespace, or in all if it is empty.
func (c *Client) EtcdSnapshots(namespace string) *gentype.ClientWithList[*v1.EtcdSnapshot, *v1.EtcdSnapshotList] {
	return gentype.NewClientWithList("etcdsnapshots", c.slipway, parameters, namespace, zero[v1.EtcdSnapshot], zero[v1.EtcdSnapshotList])
}

// Operations returns the client for Operations in a namespace, or in all if it is empty.
func (c *Client) Operations(namespace string) *gentype.ClientWithList[*v1.Operation, *v1.OperationList] {
	return gentype.NewClientWithList("operations", c.slipway, parameters, namespace, zero[v1.Operation], zero[v1.OperationList])
}

// Settings returns the client for Settings.
func (c *Client) Settings() *gentype.ClientWithList[*v1.Setting, *v1.SettingList] {
	return gentype.NewClientWithList("settings", c.slipway, parameters, "", zero[v1.Setting], zero[v1.SettingList])
}

// Drivers returns the client for Drivers.
func (c *Client) Drivers() *gentype.ClientWithList[*v1.Driver, *v1.DriverList] {
	return gentype.NewClientWithList("drivers", c.slipway, parameters, "", zero[v1.Driver], zero[v1.DriverList])
}

func zero[T any]() *T { return new(T) }
