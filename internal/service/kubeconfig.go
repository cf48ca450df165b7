package service

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/builtin"
	"slipway.dev/slipway/internal/driverargs"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Kubeconfig returns a cluster's admin kubeconfig, with a credential that is issued for an identity if one is given.
func (s *Service) Kubeconfig(ctx context.Context, cluster *v1.Cluster, identity *drivers.Identity) ([]byte, error) {
	from, err := s.borrow(ctx, RightKubeconfig, cluster.Namespace, cluster.Name)
	switch {
	case err != nil:
		return nil, err
	case cluster.Spec.Engine.Driver == "local":
		return nil, Refuse(ErrState, "that is the management cluster itself; `slipway kubeconfig --management` prints your own kubeconfig for it")
	case identity != nil && (identity.Lifetime < time.Second || identity.Lifetime > pki.Lifetime):
		return nil, Invalid("ttl", "a credential lasts between a second and a year")
	}
	secret, err := from.Kube.CoreV1().Secrets(cluster.Namespace).Get(ctx, v1.KubeconfigSecretName(cluster.Name), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && secret.Type != v1.SecretTypeKubeconfig:
		return nil, Refuse(ErrState, "cluster %s has no kubeconfig yet: %s", cluster.Name, cmp.Or(cluster.Status.Message, NoServer))
	case err != nil:
		return nil, err
	case identity == nil:
		return secret.Data[v1.KubeconfigKey], nil
	}
	state, err := store.New(from.Kube.CoreV1()).Load(ctx, cluster.Namespace, cluster.Name)
	if err != nil {
		return nil, err
	}
	return issue(ctx, cluster, state, secret.Data[v1.KubeconfigKey], *identity)
}

// issue puts another credential into the admin's kubeconfig.
func issue(ctx context.Context, cluster *v1.Cluster, state *store.Record, admin []byte, identity drivers.Identity) ([]byte, error) {
	if identity.User == "" && identity.Groups == nil {
		identity.Groups = []string{nodeplan.AdminGroup}
	}
	identity.User = cmp.Or(identity.User, "slipway-user")
	engine, _ := builtin.New(ctx, builtin.Options{Clock: clock.RealClock{}}).Registry.Engine(cluster.Status.Driver)
	issuer, ok := drivers.As[drivers.Issuer](engine)
	if !ok {
		return nil, Refuse(ErrState, "the %s engine issues no credentials", cluster.Status.Driver)
	}
	cert, key, err := issuer.Issue(ctx, drivers.Request{Cluster: driverargs.Ref(cluster), State: state.Engine}, identity)
	config, loadErr := clientcmd.Load(admin)
	if err = cmp.Or(err, loadErr); err != nil {
		return nil, err
	}
	user := identity.User + "@" + cluster.Name
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: cert, ClientKeyData: key}}
	for _, c := range config.Contexts {
		c.AuthInfo = user
	}
	return clientcmd.Write(*config)
}
