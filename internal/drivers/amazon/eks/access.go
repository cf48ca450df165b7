package eks

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
)

// tokenLifetime is fixed by EKS. A token is renewed after a third of it.
const tokenLifetime = 15 * time.Minute

// token is kept so that the kubeconfig is not rewritten by every call.
type token struct {
	Value   string    `json:"value"`
	RenewAt time.Time `json:"renewAt"`
	// Credential is the digest of the one that signed it.
	Credential string `json:"credential"`
}

func (c *call) giveAccess(ctx context.Context, cluster *types.Cluster) error {
	endpoint := aws.ToString(cluster.Endpoint)
	if endpoint == "" || cluster.CertificateAuthority == nil {
		return errors.New("EKS reports no endpoint or no certificate authority for the cluster")
	}
	authority, err := base64.StdEncoding.DecodeString(aws.ToString(cluster.CertificateAuthority.Data))
	if err != nil {
		return fmt.Errorf("the certificate authority that EKS reports: %w", err)
	}
	credential := amazon.Digest(c.request.Cluster.ID, amazon.Text(c.request.Credential))
	if held := c.state.Token; held.Credential != credential || !time.Now().Before(held.RenewAt) {
		if c.state.Token, err = c.sign(ctx); err != nil {
			return err
		}
		c.state.Token.Credential = credential
	}
	name, file := c.request.Cluster.Name, clientcmdapi.NewConfig()
	file.Clusters[name] = &clientcmdapi.Cluster{Server: endpoint, CertificateAuthorityData: authority}
	file.AuthInfos[name+"-admin"] = &clientcmdapi.AuthInfo{Token: c.state.Token.Value}
	file.Contexts[name], file.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: name + "-admin"}, name
	kubeconfig, err := clientcmd.Write(*file)
	if err != nil {
		return err
	}
	c.result.Access = &drivers.Access{Endpoint: endpoint, CACert: authority, Kubeconfig: kubeconfig}
	c.result.Secrets = []string{c.state.Token.Value}
	c.result.MaintainAfter = max(time.Until(c.state.Token.RenewAt), time.Second)
	return nil
}

// sign makes a request for the caller's identity, good for this cluster alone, which the cluster itself sends to STS.
func (c *call) sign(ctx context.Context) (token, error) {
	keys, err := c.session.Credentials.Retrieve(ctx)
	if err != nil {
		return token{}, err
	}
	session := c.session
	// The cluster takes only STS's own names, whatever endpoint the Driver has.
	session.BaseEndpoint = nil
	client := sts.NewFromConfig(session, sts.WithAPIOptions(smithyhttp.SetHeaderValue("x-k8s-aws-id", *c.name), smithyhttp.SetHeaderValue("X-Amz-Expires", "60")))
	signed, err := sts.NewPresignClient(client).PresignGetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return token{}, err
	}
	lifetime := tokenLifetime
	if keys.CanExpire {
		lifetime = min(lifetime, time.Until(keys.Expires))
	}
	return token{Value: "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed.URL)), RenewAt: time.Now().Add(lifetime / 3)}, nil
}
