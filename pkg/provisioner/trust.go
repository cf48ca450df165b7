package provisioner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// login reads a Secret with the keys username and password.
func (s *pass) login(ctx context.Context, name string, kind corev1.SecretType) (username, password string, err error) {
	if name == "" {
		return "", "", nil
	}
	secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, kind)
	if err != nil {
		return "", "", err
	}
	if username, password = secretValue(secret, "username"), secretValue(secret, "password"); username == "" || password == "" {
		return "", "", drivers.InvalidConfig(fmt.Errorf("the Secret %q needs the keys username and password", name))
	}
	s.secrets.Add(password, username+":"+password)
	return username, password, nil
}

// resolveTrust adds the proxy, the trusted authorities and the company's own.
func (s *pass) resolveTrust(ctx context.Context, spec *v1.ClusterSpec, config *drivers.Configuration) (err error) {
	if spec.Proxy != nil {
		config.Proxy = &drivers.HTTPProxy{Proxy: *spec.Proxy}
		slices.Sort(config.Proxy.NoProxy)
		if config.Proxy.Username, config.Proxy.Password, err = s.login(ctx, spec.Proxy.CredentialSecret, v1.SecretTypeProxy); err != nil {
			return err
		}
	}
	// Written anew, so that a comment or a line end restarts nothing.
	trusted, _ := pki.ParseAll([]byte(spec.TrustedCAs))
	if config.TrustedCAs = pki.Encode(trusted...); spec.PKI.CASecret == "" {
		return nil
	}
	secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, spec.PKI.CASecret, v1.SecretTypeCA)
	if err != nil {
		return err
	}
	issuer, err := pki.ReadAuthority(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if config.Authority = new(drivers.Authority(issuer)); err == nil {
		err = s.checkIssuer(spec, *config)
	}
	if err != nil {
		return drivers.InvalidConfig(fmt.Errorf("spec.pki.caSecret: the Secret %q: %w", secret.Name, err))
	}
	return nil
}

func (s *pass) checkIssuer(spec *v1.ClusterSpec, config drivers.Configuration) error {
	issuer, names, when := pki.Pair(*config.Authority), []string{"kubernetes"}, s.now
	// One that has ended in service does not hold up other changes, since the cluster itself does not depend on it.
	if running := s.running(); running != nil && running.Config.Authority != nil && *running.Config.Authority == *config.Authority && when.After(issuer.Ends()) {
		when = issuer.Ends()
	}
	if !issuer.Endorses() {
		host := ""
		if spec.Endpoint != nil {
			host = spec.Endpoint.Host
		}
		if names = nodeconfig.PublicNames(config, host); len(names) == 0 {
			return errNoPublicName
		}
	}
	return issuer.CanServe(names, when)
}

var errNoPublicName = errors.New("its path length or name constraints let it sign only for DNS names; give one in spec.endpoint.host or extraSANs, or use an authority with a path length of at least 1 and no name constraints")

func (s *pass) hideTrust(config drivers.Configuration) {
	if proxy := config.Proxy; proxy != nil && proxy.Password != "" {
		s.secrets.Add(proxy.Password, proxy.Username+":"+proxy.Password)
	}
	if config.Authority != nil {
		s.secrets.Add(config.Authority.Key)
	}
}
