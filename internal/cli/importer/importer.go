// Package importer turns a person's access to a cluster into a service account's.
// It runs in the CLI, where a kubeconfig may refer to exec plugins and files, and produces a kubeconfig that needs neither.
package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/kube/workload"
)

// Source is a cluster as the person who imports it reaches it.
type Source struct {
	kube kubernetes.Interface
	// cluster holds only the API server's address and how to verify its certificate.
	cluster *clientcmdapi.Cluster
}

// Open reads a kubeconfig, whose relative paths start at dir. An empty context means its current one.
func Open(text []byte, dir, context string) (*Source, error) {
	file, err := clientcmd.Load(text)
	if err != nil {
		// The parser's error may quote a credential.
		return nil, errors.New("it is not valid YAML of kind Config")
	}
	names := slices.Sorted(maps.Keys(file.Contexts))
	switch {
	case len(names) == 0:
		return nil, errors.New("it has no contexts")
	case context != "":
	case file.CurrentContext == "" && len(names) == 1:
		context = names[0]
	default:
		context = file.CurrentContext
	}
	chosen := file.Contexts[context]
	if chosen == nil {
		return nil, fmt.Errorf("it has no context %q; choose one of %s with --from-context", context, strings.Join(names, ", "))
	}
	given := file.Clusters[chosen.Cluster]
	if given == nil {
		return nil, fmt.Errorf("its context %q names the cluster %q, which it lacks", context, chosen.Cluster)
	}
	if dir, err = filepath.Abs(dir); err == nil {
		err = clientcmd.ResolvePaths(clientcmd.GetConfigFileReferences(file), dir)
	}
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	if !rest.IsConfigTransportTLS(*config) {
		return nil, errors.New("its server is not an https URL, and a token is never sent in the clear")
	}
	config.WarningHandler = rest.NoWarnings{}
	s := &Source{cluster: &clientcmdapi.Cluster{
		Server: workload.Endpoint(config), TLSServerName: given.TLSServerName, ProxyURL: given.ProxyURL,
		CertificateAuthorityData: workload.Authority(config), InsecureSkipTLSVerify: given.InsecureSkipTLSVerify,
	}}
	s.kube, err = kubernetes.NewForConfig(config)
	return s, err
}

// Server returns the API server's URL.
func (s *Source) Server() string { return s.cluster.Server }

// Unverified reports that the kubeconfig takes any certificate from the API server.
func (s *Source) Unverified() bool { return s.cluster.InsecureSkipTLSVerify }

// Kubeconfig returns a kubeconfig that holds the token and none of the user's credentials.
func (s *Source) Kubeconfig(name, token string) ([]byte, error) {
	file := clientcmdapi.NewConfig()
	file.Clusters[name] = s.cluster
	file.AuthInfos[name+"-slipway"] = &clientcmdapi.AuthInfo{Token: token}
	file.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name + "-slipway"}
	file.CurrentContext = name
	return clientcmd.Write(*file)
}

// Try makes the same requests with a kubeconfig that the server will make.
func Try(ctx context.Context, kubeconfig []byte) error {
	config, err := workload.Config(kubeconfig)
	if err != nil {
		return err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return kube.CoreV1().RESTClient().Get().Resource("nodes").Param("limit", "1").Do(ctx).Into(&corev1.NodeList{})
}
