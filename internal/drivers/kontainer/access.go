package kontainer

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
	"slipway.dev/slipway/pkg/drivers"
)

// accessOf prefers the service account's token, as Rancher does: the other credentials often expire within the hour.
func accessOf(name string, record *pb.Record) (*drivers.Access, error) {
	if record.GetEndpoint() == "" {
		return nil, errors.New("the driver reports no endpoint")
	}
	endpoint := record.Endpoint
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	authority, authorityErr := base64.StdEncoding.DecodeString(record.Authority)
	certificate, certificateErr := base64.StdEncoding.DecodeString(record.Certificate)
	key, keyErr := base64.StdEncoding.DecodeString(record.Key)
	if err := errors.Join(authorityErr, certificateErr, keyErr); err != nil {
		return nil, fmt.Errorf("the driver's certificates are not base64: %w", err)
	}
	user := &clientcmdapi.AuthInfo{Token: record.Token}
	if record.Token == "" {
		user = &clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: key, Username: record.User, Password: record.Password}
	}
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: endpoint, CertificateAuthorityData: authority}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:  map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}}, CurrentContext: name,
	})
	return &drivers.Access{Endpoint: endpoint, CACert: authority, Kubeconfig: kubeconfig}, err
}

var secretName = regexp.MustCompile(`(?i)token|secret|password|credential|key|state|config`)

// secretsOf leaves out metadata such as a region or an ID, which people need to see in an error.
func secretsOf(record *pb.Record) []string {
	secrets := []string{record.GetToken(), record.GetPassword(), record.GetKey()}
	for name, value := range record.GetMetadata() {
		if secretName.MatchString(name) {
			secrets = append(secrets, value)
		}
	}
	return secrets
}
