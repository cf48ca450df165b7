package effective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// resolveTrust adds the proxy, the trusted CAs and the company's own CA to the configuration.
func resolveTrust(ctx context.Context, s *scope.Scope, spec *v1.ClusterSpec, config *drivers.Configuration) (err error) {
	if spec.Proxy != nil {
		proxy := &drivers.HTTPProxy{Proxy: *spec.Proxy}
		slices.Sort(proxy.NoProxy)
		if proxy.Username, proxy.Password, err = readLogin(ctx, s, proxy.CredentialSecret, v1.SecretTypeProxy); err != nil {
			return err
		}
		config.Proxy = proxy
	}
	// The certificates are encoded again, so that a changed comment or line ending restarts nothing.
	trusted, _ := pki.ParseAll([]byte(spec.TrustedCAs))
	config.TrustedCAs = pki.Encode(trusted...)
	if spec.PKI.CASecret == "" {
		return nil
	}
	secret, err := s.Secret(ctx, spec.PKI.CASecret, v1.SecretTypeCA)
	if err != nil {
		return err
	}
	issuer, err := pki.ReadAuthority(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err == nil {
		config.Authority = new(drivers.Authority(issuer))
		err = checkIssuer(*config, spec.Endpoint, s.State.Running(), s.Now)
	}
	if err != nil {
		return drivers.InvalidConfig(fmt.Errorf("spec.pki.caSecret: the Secret %q: %w", secret.Name, err))
	}
	return nil
}

var errNoPublicName = errors.New("its path length or name constraints let it sign only for DNS names; " +
	"give one in spec.endpoint.host or extraSANs, or use a CA with a path length of at least 1 and no name constraints")

// checkIssuer refuses a company's CA that cannot sign for the API server.
func checkIssuer(config drivers.Configuration, endpoint *v1.Endpoint, running *store.Spec, now time.Time) error {
	issuer := pki.Pair(*config.Authority)
	inUse := running != nil && running.Config.Authority != nil && *running.Config.Authority == *config.Authority
	// A CA that expires while it is in use holds up no other change, since the cluster itself does not depend on it.
	if inUse && now.After(issuer.NotAfter()) {
		now = issuer.NotAfter()
	}
	if issuer.CanSignCAs() {
		return issuer.CanServe([]string{"kubernetes"}, now)
	}
	host := ""
	if endpoint != nil {
		host = endpoint.Host
	}
	names := config.PublicNames(host)
	if len(names) == 0 {
		return errNoPublicName
	}
	return issuer.CanServe(names, now)
}
