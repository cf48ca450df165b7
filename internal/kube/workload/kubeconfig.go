package workload

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/internal/text/textfile"
)

const dialTimeout = 3 * time.Second

// Config reads a kubeconfig that a tenant may have written. It rejects one that would make the server
// run a command or read one of the server's files.
func Config(kubeconfig []byte) (*rest.Config, error) {
	config, others, err := readKubeconfig(kubeconfig)
	if err != nil || len(others) == 0 {
		return config, err
	}
	route := &failover{direct: config.Dial, endpoint: hostPort(config), servers: others}
	config.Dial = route.dial
	return config, nil
}

// readKubeconfig returns a config that dials the current context's server alone, and the cluster's other API servers.
func readKubeconfig(kubeconfig []byte) (*rest.Config, []string, error) {
	text, err := textfile.Decode(kubeconfig)
	if err != nil {
		return nil, nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	file, err := clientcmd.Load(text)
	if err != nil {
		// Drop the parser's error, because it may quote a credential.
		return nil, nil, errors.New("the kubeconfig is not valid YAML of kind Config")
	}
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		file.CurrentContext = slices.Collect(maps.Keys(file.Contexts))[0]
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil {
		return nil, nil, errors.New("the kubeconfig's current-context names no cluster")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if user == nil {
		user = &clientcmdapi.AuthInfo{}
	}
	switch {
	case user.Exec != nil || user.AuthProvider != nil:
		return nil, nil, errors.New("the kubeconfig gets its credentials from a program (an exec plugin or auth provider), " +
			"which the server does not run; give it a token or a client certificate")
	case cluster.CertificateAuthority != "" || user.ClientCertificate != "" || user.ClientKey != "" || user.TokenFile != "":
		return nil, nil, errors.New("the kubeconfig names files; put their content in it with `kubectl config view --flatten --minify`")
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	guardReplies(config)
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAlive: 15 * time.Second, Control: dialpolicy.Control}
	if config.Proxy == nil {
		config.Proxy = dialpolicy.Proxy
	}
	config.Dial = dialer.DialContext
	others := otherServers(file)
	if len(others) > 0 {
		config.ServerName = "kubernetes"
	}
	return config, others, nil
}

// hostPort returns the address that a config dials.
func hostPort(config *rest.Config) string {
	server, err := url.Parse(config.Host)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
}

// otherServers lists the current cluster's other API servers. A cluster without a load balancer has a context for each.
func otherServers(file *clientcmdapi.Config) (addresses []string) {
	current := file.Contexts[file.CurrentContext]
	own := file.Clusters[current.Cluster]
	for _, name := range slices.Sorted(maps.Keys(file.Contexts)) {
		other := file.Clusters[file.Contexts[name].Cluster]
		if other == nil || other.Server == own.Server || file.Contexts[name].AuthInfo != current.AuthInfo ||
			len(own.CertificateAuthorityData) == 0 || !bytes.Equal(other.CertificateAuthorityData, own.CertificateAuthorityData) {
			continue
		}
		if server, err := url.Parse(other.Server); err == nil && server.Port() != "" && server.Path == "" {
			addresses = append(addresses, server.Host)
		}
	}
	return addresses
}

// Endpoint returns a config's server URL without any user name or password, so that it is safe to put in a status.
func Endpoint(config *rest.Config) string {
	server, err := url.Parse(config.Host)
	if err != nil {
		return ""
	}
	server.User, server.RawQuery = nil, ""
	return server.String()
}

// Authority returns the CA certificates that a config trusts, without any private key among them, so that they are safe to put in a status.
func Authority(config *rest.Config) []byte {
	config = rest.CopyConfig(config)
	if rest.LoadTLSFiles(config) != nil {
		return nil
	}
	certificates, _ := cert.ParseCertsPEM(config.CAData)
	text, _ := cert.EncodeCertificates(certificates...)
	return text
}
