package helm

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// access gives Helm its cluster without a kubeconfig. It implements genericclioptions.RESTClientGetter.
type access struct {
	config    *rest.Config
	namespace string
	discovery extendedDiscovery
	mapper    *restmapper.DeferredDiscoveryRESTMapper
}

func newAccess(config *rest.Config, namespace string, apiVersions []string) (*access, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(client)
	return &access{
		config:    config,
		namespace: namespace,
		discovery: extendedDiscovery{cached, apiVersions},
		mapper:    restmapper.NewDeferredDiscoveryRESTMapper(cached),
	}, nil
}

func (a *access) ToRESTConfig() (*rest.Config, error)    { return rest.CopyConfig(a.config), nil }
func (a *access) ToRESTMapper() (meta.RESTMapper, error) { return a.mapper, nil }

func (a *access) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return a.discovery, nil
}

func (a *access) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: a.namespace}})
}

// extendedDiscovery adds API versions to the call from which Helm builds .Capabilities.
type extendedDiscovery struct {
	discovery.CachedDiscoveryInterface
	apiVersions []string
}

func (d extendedDiscovery) ServerGroupsAndResources() ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	groups, resources, err := d.CachedDiscoveryInterface.ServerGroupsAndResources()
	for _, version := range d.apiVersions {
		groups = append(groups, &metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: version}}})
	}
	return groups, resources, err
}
