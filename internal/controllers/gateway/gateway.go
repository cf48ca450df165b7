// Package gateway is the endpoint that joining hosts connect to. It does not listen until the setting join-address has a value.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/security/pki"
)

// The gateway publishes what a join command needs in this ConfigMap, called the notice. Nothing in it is secret.
const (
	NoticeNamespace = metav1.NamespacePublic
	NoticeName      = "slipway-gateway"
	// NoticeAddress is the key of the host and port, NoticePin that of curl's --pinnedpubkey, and NoticeProblem says why it is not listening.
	NoticeAddress = "address"
	NoticePin     = "pin"
	NoticeProblem = "problem"
	// NoticeAuthority is the key of the CA fingerprint that agents verify.
	NoticeAuthority = "authority"
)

const (
	keysSecret    = "slipway-gateway"
	formatVersion = "1"
	tidyEvery     = 10 * time.Minute
	keysEvery     = 5 * time.Second
	recheckEvery  = 40 * time.Second
)

// KeysType is the type of the Secret that holds the gateway's CA and serving certificate.
const KeysType = "slipway.dev/gateway"

// Options are the gateway's dependencies and settings.
type Options struct {
	Runtime *lifecycle.Runtime
	// Namespace holds the Secret with the gateway's keys.
	Namespace string
	Tunnels   *tunnel.Server
	Cache     *release.Cache
	// Agent is the version or SHA-256 of the agent that hosts start with.
	Agent string
	// Recheck, if set, is how often the key of each open tunnel is looked up again.
	Recheck time.Duration
}

// Run starts, restarts and stops the gateway as the settings change, until ctx is canceled.
func Run(ctx context.Context, options Options) {
	select {
	case <-ctx.Done():
		return
	case <-options.Runtime.Synced():
	}
	var open *httpServer
	defer func() { open.close() }()
	var published map[string]string
	tidied, keysRead := time.Now(), time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		address, listen := addresses(options.Runtime.Setting)
		// The keys change when the certificate is renewed, and when a backup is restored.
		rekeyed := false
		if open != nil && time.Since(keysRead) > keysEvery {
			_, serving, err := options.keys(ctx)
			keysRead = time.Now()
			rekeyed = err == nil && serving != open.serving
		}
		if open != nil && (open.address != address || open.listen != listen || rekeyed) {
			open.close()
			open = nil
		}
		notice := map[string]string{NoticeAddress: address}
		if address != "" && open == nil {
			var err error
			if open, err = startServer(ctx, options, address, listen); err != nil {
				notice[NoticeProblem] = err.Error()
			}
		}
		if open != nil {
			notice[NoticePin], notice[NoticeAuthority] = open.pin, open.authority
		}
		if address == "" && published == nil && options.neverPublished(ctx) {
			published = notice
		}
		if !maps.Equal(notice, published) && options.publish(ctx, notice) == nil {
			published = notice
		}
		if time.Since(tidied) > tidyEvery {
			tidied = time.Now()
			options.Tidy(ctx)
		}
	}, 500*time.Millisecond)
}

// neverPublished reports whether no earlier server has left a notice. A stale one would send hosts to a closed port.
func (o Options) neverPublished(ctx context.Context) bool {
	_, err := o.Runtime.Client.Kube.CoreV1().ConfigMaps(NoticeNamespace).Get(ctx, NoticeName, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

func (o Options) publish(ctx context.Context, notice map[string]string) error {
	_, err := o.Runtime.Client.Kube.CoreV1().ConfigMaps(NoticeNamespace).Apply(ctx,
		applycorev1.ConfigMap(NoticeName, NoticeNamespace).WithData(notice), metav1.ApplyOptions{FieldManager: "slipway", Force: true})
	if err != nil || notice[NoticeProblem] != "" {
		logrus.WithError(err).Error("Hosts cannot join. ", notice[NoticeProblem])
	}
	return err
}

func (o Options) store() jointoken.Store {
	return jointoken.Store{Secrets: o.Runtime.Client.Kube.CoreV1()}
}

// Tidy deletes the tokens that have expired, and the keys of machines that were abandoned.
func (o Options) Tidy(ctx context.Context) {
	tokens, tokensErr := o.store().List(ctx, jointoken.TypeToken)
	hosts, hostsErr := o.store().List(ctx, jointoken.TypeHost)
	err := errors.Join(tokensErr, hostsErr)
	for _, token := range tokens {
		if time.Now().After(token.Expires) {
			err = errors.Join(err, o.store().Delete(ctx, token))
		}
	}
	for _, host := range hosts {
		// A move or a restore copies a key before its Machine.
		cluster, clusterErr := o.Runtime.Client.Clusters(host.Cluster.Namespace).Get(ctx, host.Cluster.Name, metav1.GetOptions{})
		if !apierrors.IsNotFound(clusterErr) && (clusterErr != nil || policy.Paused(cluster, nil)) {
			err = errors.Join(err, clusterErr)
			continue
		}
		if _, absent := o.Runtime.Client.Machines(host.Machine.Namespace).Get(ctx, host.Machine.Name, metav1.GetOptions{}); apierrors.IsNotFound(absent) {
			err = errors.Join(err, o.store().Delete(ctx, host))
		}
	}
	if err != nil {
		logrus.WithError(err).Warn("Some expired join tokens or unused host keys could not be deleted")
	}
}

// keys creates the CA on first use, and renews the serving certificate when it is due.
func (o Options) keys(ctx context.Context) (authority, serving pki.Pair, err error) {
	secrets := o.Runtime.Client.Kube.CoreV1().Secrets(o.Namespace)
	secret, err := secrets.Get(ctx, keysSecret, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: keysSecret}, Type: KeysType}
		authority, err = pki.NewAuthority(tunnel.ServerName+"-ca", time.Now())
	case err == nil && string(secret.Data["formatVersion"]) != formatVersion:
		err = fmt.Errorf("the Secret %s/%s does not have format version %s", o.Namespace, keysSecret, formatVersion)
	case err == nil:
		authority = pki.Pair{Cert: string(secret.Data["ca.crt"]), Key: string(secret.Data["ca.key"])}
		serving = pki.Pair{Cert: string(secret.Data["tls.crt"]), Key: string(secret.Data["tls.key"])}
	}
	if err != nil || !pki.Due([]byte(serving.Cert), time.Now()) {
		return authority, serving, err
	}
	if serving, err = authority.Issue(pki.Subject{CommonName: tunnel.ServerName, Hosts: []string{tunnel.ServerName}}, time.Now()); err != nil {
		return authority, serving, err
	}
	secret.StringData = map[string]string{
		"formatVersion": formatVersion, "ca.crt": authority.Cert, "ca.key": authority.Key, "tls.crt": serving.Cert, "tls.key": serving.Key,
	}
	if secret.UID == "" {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return authority, serving, err
}
