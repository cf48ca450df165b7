package api

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/security/pki"
)

const (
	// KeysSecret holds the API's certificate authority (CA) as ca.crt, the key of its sessions, and their logouts.
	KeysSecret = "slipway-api"
	sessionKey = "session.key"
	// peerName is the TLS server name that replicas use with each other, whatever certificate users are served.
	peerName = "replica.slipway.invalid"
)

// keys are what the replicas share.
type keys struct {
	ca      pki.Pair
	session []byte
	seal    cipher.AEAD
}

func loadKeys(ctx context.Context, c *client.Client, namespace string) (*keys, error) {
	secrets := c.Kube.CoreV1().Secrets(namespace)
	secret, err := secrets.Get(ctx, KeysSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if secret, err = newKeys(); err == nil {
			secret, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		}
		if apierrors.IsAlreadyExists(err) {
			secret, err = secrets.Get(ctx, KeysSecret, metav1.GetOptions{})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the API's keys: %w", err)
	}
	k := &keys{ca: pki.Pair{Cert: string(secret.Data["ca.crt"]), Key: string(secret.Data["ca.key"])}, session: secret.Data[sessionKey]}
	block, err := aes.NewCipher(k.session)
	if err == nil {
		k.seal, err = cipher.NewGCMWithRandomNonce(block)
	}
	if string(secret.Data["formatVersion"]) != "1" {
		err = errors.New("it is not in a format that this Slipway knows")
	}
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s: %w; delete it to have new keys created", namespace, KeysSecret, err)
	}
	return k, nil
}

func newKeys() (*corev1.Secret, error) {
	ca, err := pki.NewAuthority("slipway-api-ca", time.Now())
	key := make([]byte, 32)
	_, _ = rand.Read(key)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: KeysSecret}, Data: map[string][]byte{
		"formatVersion": []byte("1"), "ca.crt": []byte(ca.Cert), "ca.key": []byte(ca.Key), sessionKey: key,
	}}, err
}

// peerClient trusts only replicas, so that no user's token is sent to a wrong address in the Lease.
func (k *keys) peerClient() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(k.ca.Cert))
	return &http.Client{Transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: 3 * time.Second}).DialContext, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: peerName},
		TLSHandshakeTimeout: 5 * time.Second, IdleConnTimeout: time.Minute,
	}}
}
