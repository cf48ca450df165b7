package service

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/local"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

const (
	// personalLifetime is how long a caller's certificate lasts, unless the API listens on loopback only.
	personalLifetime = 24 * time.Hour
	// delegatedLifetime is the default for a certificate with a user or groups that the caller has chosen.
	delegatedLifetime = time.Hour
	// systemPrefix starts the names that Kubernetes reserves for its own components, nodes and service accounts.
	systemPrefix = "system:"
	mastersGroup = systemPrefix + "masters"
)

// Kubeconfigs gives out credentials for clusters.
type Kubeconfigs struct{ access Access }

// KubeconfigRequest says which kubeconfig is wanted. The zero value asks for an administrator's certificate in the caller's name.
type KubeconfigRequest struct {
	// Admin asks for the credential that the server itself uses.
	Admin bool
	// TTL, User and Groups replace the defaults. A certificate for a User or for Groups has only the permissions that the cluster gives them.
	TTL    *time.Duration
	User   string
	Groups []string
}

func (r KubeconfigRequest) delegates() bool { return r.User != "" || r.Groups != nil }

func (r KubeconfigRequest) customized() bool { return r.TTL != nil || r.delegates() }

// Check refuses a request that no cluster would grant.
func (r KubeconfigRequest) Check() error {
	reserved := func(name string) bool { return strings.HasPrefix(name, systemPrefix) }
	const cause = "names that start with " + systemPrefix + " are reserved for Kubernetes"
	switch {
	case r.Admin && r.customized():
		return Invalid("admin", "it gives the stored credential, whose lifetime, user and groups cannot be chosen")
	case r.TTL != nil && (*r.TTL < time.Second || *r.TTL > pki.Lifetime):
		return Invalid("ttl", "a credential lasts between a second and a year")
	case reserved(r.User):
		return Invalid("user", cause)
	case slices.ContainsFunc(r.Groups, reserved):
		return Invalid("groups", cause+"; "+nodeconfig.AdminGroup+" may do everything")
	}
	return nil
}

// Kubeconfig is a kubeconfig file, and what it holds.
type Kubeconfig struct {
	Text []byte
	// Caller is who has asked for it, as the management cluster knows them.
	Caller string
	// Admin is true if it holds the credential that the server itself uses.
	Admin bool
	// Identity and Expires are set for a certificate that has just been issued.
	Identity *drivers.Identity
	Expires  time.Time
}

// Get returns a kubeconfig for a cluster. If its engine issues no certificates, that can only be the stored one.
func (k Kubeconfigs) Get(ctx context.Context, cluster *v1.Cluster, request KubeconfigRequest) (Kubeconfig, error) {
	right := RightKubeconfig
	if request.Admin {
		right = RightAdminKubeconfig
	}
	from, err := k.access.clientFor(ctx, right, cluster.Namespace, cluster.Name)
	if err = cmp.Or(err, request.Check()); err != nil {
		return Kubeconfig{}, err
	}
	stored, err := StoredKubeconfig(ctx, from, cluster)
	if err != nil {
		return Kubeconfig{}, err
	}
	config, err := clientcmd.Load(stored)
	if err != nil {
		// The parser's error may quote the file.
		return Kubeconfig{}, Refuse(ErrState, "the Secret %s holds no valid kubeconfig", v1.KubeconfigSecretName(cluster.Name))
	}
	review, err := k.access.caller.Kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return Kubeconfig{}, fmt.Errorf("ask the management cluster who you are: %w", err)
	}
	result := Kubeconfig{Caller: review.Status.UserInfo.Username}
	registry := builtin.New(ctx, builtin.Options{Clock: clock.RealClock{}}).Registry
	// A plugin is not in this registry, and issues nothing.
	engine, _ := registry.Engine(cluster.Status.Driver)
	issuer, issues := drivers.As[drivers.Issuer](engine)
	switch {
	case request.Admin:
	case issues:
		identity, err := k.identityFor(ctx, cluster, request, result.Caller, longestLifetime(cluster, config, registry))
		if err != nil {
			return Kubeconfig{}, err
		}
		result.Identity = &identity
		result.Text, result.Expires, err = issue(ctx, from, issuer, cluster, config, identity)
		return result, err
	case request.customized():
		return Kubeconfig{}, Refuse(ErrState, "the %s engine issues no credentials", cluster.Status.Driver)
	case holdsMasters(config):
		return Kubeconfig{}, Refuse(ErrState, "the %s engine issues no credentials, "+
			"and the stored one is a %s certificate that cannot be revoked; `slipway kubeconfig %s -n %s --admin` gives that",
			cluster.Status.Driver, mastersGroup, cluster.Name, cluster.Namespace)
	case !holdsCredential(config):
		result.Text = stored
		return result, nil
	}
	if err := k.access.Require(ctx, RightAdminKubeconfig, cluster.Namespace, cluster.Name); err != nil {
		return Kubeconfig{}, fmt.Errorf("this kubeconfig holds the server's own credential: %w", err)
	}
	if err := recordAdminAccess(ctx, from, cluster, result.Caller); err != nil {
		return Kubeconfig{}, fmt.Errorf("the admin kubeconfig is not given out without an audit record: %w", err)
	}
	result.Text, result.Admin = stored, true
	return result, nil
}

// StoredKubeconfig returns the kubeconfig that the server itself uses. It is for Slipway's own use, and never to be printed or sent.
func StoredKubeconfig(ctx context.Context, from *client.Client, cluster *v1.Cluster) ([]byte, error) {
	if cluster.Spec.Engine.Driver == local.Name {
		return nil, Refuse(ErrState, "that is the management cluster itself; `slipway kubeconfig --management` prints your own kubeconfig for it")
	}
	secret, err := from.Kube.CoreV1().Secrets(cluster.Namespace).Get(ctx, v1.KubeconfigSecretName(cluster.Name), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && secret.Type != v1.SecretTypeKubeconfig:
		return nil, Refuse(ErrState, "cluster %s has no kubeconfig yet: %s", cluster.Name, cmp.Or(cluster.Status.Message, NoServer))
	case err != nil:
		return nil, err
	}
	return secret.Data[v1.KubeconfigKey], nil
}

// identityFor fills in a request's defaults. A certificate that lasts longer than usual, or makes
// an administrator of another name, is equivalent to the admin credential, and needs the same permission.
func (k Kubeconfigs) identityFor(
	ctx context.Context, cluster *v1.Cluster, request KubeconfigRequest, caller string, longest time.Duration,
) (drivers.Identity, error) {
	own := caller
	if strings.HasPrefix(own, systemPrefix) {
		// In the cluster, that name would be one of its own service accounts or nodes.
		own = "slipway:" + own
	}
	identity := drivers.Identity{User: cmp.Or(request.User, own), Groups: request.Groups, Lifetime: delegatedLifetime}
	if !request.delegates() {
		identity.Groups, identity.Lifetime = []string{nodeconfig.AdminGroup}, longest
		if limit := cluster.Spec.PKI.CertificateLifetime; limit != nil {
			identity.Lifetime = min(longest, limit.Duration)
		}
	}
	if request.TTL != nil {
		identity.Lifetime = *request.TTL
	}
	var excess string
	switch {
	case identity.Lifetime > longest:
		excess = fmt.Sprintf("a certificate for more than %.0f hours", longest.Hours())
	case identity.User != own && slices.Contains(identity.Groups, nodeconfig.AdminGroup):
		excess = "an administrator's certificate in another user's name"
	default:
		return identity, nil
	}
	if err := k.access.Require(ctx, RightAdminKubeconfig, cluster.Namespace, cluster.Name); err != nil {
		return identity, fmt.Errorf("%s takes a further right: %w", excess, err)
	}
	return identity, nil
}

// longestLifetime is a year for a cluster whose API listens on loopback only, where a copy of the certificate is of no use on another machine.
// A loopback endpoint is not enough: the API servers of machines elsewhere also listen on those machines' addresses.
func longestLifetime(cluster *v1.Cluster, config *clientcmdapi.Config, registry *drivers.Registry) time.Duration {
	if cluster.Spec.ControlPlane == nil {
		return personalLifetime
	}
	driver, err := registry.MachineDriver(cluster.Spec.ControlPlane.Machine.Driver)
	if err != nil || !driver.Info().Local {
		return personalLifetime
	}
	for _, entry := range config.Clusters {
		if !isLoopback(entry.Server) {
			return personalLifetime
		}
	}
	return pki.Lifetime
}

func isLoopback(server string) bool {
	parsed, err := url.Parse(server)
	if err != nil {
		return false
	}
	address, err := netip.ParseAddr(parsed.Hostname())
	return err == nil && address.IsLoopback() || parsed.Hostname() == "localhost"
}

// issue replaces the admin's certificate with a new one.
func issue(
	ctx context.Context, from *client.Client, issuer drivers.Issuer, cluster *v1.Cluster, config *clientcmdapi.Config, identity drivers.Identity,
) (text []byte, expires time.Time, err error) {
	state, err := store.New(from.Kube.CoreV1()).Load(ctx, cluster.Namespace, cluster.Name)
	if err != nil {
		return nil, expires, fmt.Errorf("read the certificate authority of cluster %s: %w", cluster.Name, err)
	}
	cert, key, err := issuer.Issue(ctx, drivers.Request{Cluster: driverargs.Ref(cluster), State: state.Engine}, identity)
	if err != nil {
		return nil, expires, err
	}
	user := identity.User + "@" + cluster.Name
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: cert, ClientKeyData: key}}
	for _, c := range config.Contexts {
		c.AuthInfo = user
	}
	text, err = clientcmd.Write(*config)
	return text, pki.End(string(cert)), err
}

func holdsMasters(config *clientcmdapi.Config) bool {
	for _, user := range config.AuthInfos {
		if cert, err := pki.Parse(user.ClientCertificateData); err == nil && slices.Contains(cert.Subject.Organization, mastersGroup) {
			return true
		}
	}
	return false
}

// holdsCredential is false for a kubeconfig that only says where the cluster is, and leaves logging in to its user.
func holdsCredential(config *clientcmdapi.Config) bool {
	for _, user := range config.AuthInfos {
		// An exec plugin may be given a key as an argument or a variable.
		if len(user.ClientKeyData) > 0 || user.Token != "" || user.Password != "" || user.AuthProvider != nil || user.Exec != nil {
			return true
		}
	}
	return false
}

// recordAdminAccess writes an Event on the Cluster, which its timeline shows and the management cluster's audit log has.
func recordAdminAccess(ctx context.Context, from *client.Client, cluster *v1.Cluster, caller string) error {
	now := metav1.Now()
	_, err := from.Kube.CoreV1().Events(cluster.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: cluster.Name + "-admin-kubeconfig-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: v1.GroupVersion.String(),
			Kind:       "Cluster",
			Namespace:  cluster.Namespace,
			Name:       cluster.Name,
			UID:        cluster.UID,
		},
		Type:           corev1.EventTypeWarning,
		Reason:         "AdminKubeconfig",
		Message:        fmt.Sprintf("The admin kubeconfig was given to %q", caller),
		Source:         corev1.EventSource{Component: "slipway"},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	return err
}
