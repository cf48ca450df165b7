package pki

import (
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Server is one way to reach an API server.
type Server struct {
	// Name names its context.
	Name string
	URL  string
	// TLSName, if set, is the TLS server name to verify in place of the URL's host.
	TLSName string
}

// Kubeconfig returns a self-contained kubeconfig with a context per server. The first is the current one.
func Kubeconfig(user string, client Pair, caCert string, servers ...Server) ([]byte, error) {
	config := clientcmdapi.NewConfig()
	config.AuthInfos[user] = &clientcmdapi.AuthInfo{ClientCertificateData: []byte(client.Cert), ClientKeyData: []byte(client.Key)}
	for _, server := range servers {
		config.Clusters[server.Name] = &clientcmdapi.Cluster{Server: server.URL, TLSServerName: server.TLSName, CertificateAuthorityData: []byte(caCert)}
		config.Contexts[server.Name] = &clientcmdapi.Context{Cluster: server.Name, AuthInfo: user}
		if config.CurrentContext == "" {
			config.CurrentContext = server.Name
		}
	}
	return clientcmd.Write(*config)
}
