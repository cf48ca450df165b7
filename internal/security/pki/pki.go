// Package pki generates a cluster's keys and certificates. Keys are ECDSA P-256, which are fast to generate.
package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	// AuthorityLifetime is how long a certificate authority is valid.
	AuthorityLifetime = 10 * 365 * 24 * time.Hour
	// Lifetime is how long any other certificate is valid.
	Lifetime = 365 * 24 * time.Hour
	// clockSkew lets a host whose clock is behind accept a new certificate.
	clockSkew = time.Hour
)

// Pair is a certificate and its key, both as PEM.
type Pair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// Bundle returns the certificate and the key in one file, which Kubernetes and etcd accept for either.
func (p Pair) Bundle() []byte { return []byte(p.Cert + p.Key) }

// Subject says whom a certificate is for.
type Subject struct {
	CommonName string   `json:"commonName"`
	Groups     []string `json:"groups,omitempty"`
	// Hosts are the names and addresses that it may serve.
	Hosts []string `json:"hosts,omitempty"`
	// Client lets it authenticate to servers.
	Client bool `json:"client,omitempty"`
	// Lifetime, if set, overrides the default lifetime.
	Lifetime time.Duration `json:"lifetime,omitempty"`
}

// NewAuthority creates a self-signed certificate authority (CA).
func NewAuthority(name string, now time.Time) (Pair, error) {
	return sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(AuthorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, nil, nil)
}

// Issue generates a key, and a certificate for it that is signed by the CA p.
func (p Pair) Issue(subject Subject, now time.Time) (Pair, error) {
	authority, err := tls.X509KeyPair([]byte(p.Cert), []byte(p.Key))
	if err != nil {
		return Pair{}, fmt.Errorf("read the certificate authority: %w", err)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: subject.CommonName, Organization: subject.Groups},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(cmp.Or(subject.Lifetime, Lifetime)),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if subject.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	if len(subject.Hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range subject.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, authority.Leaf, authority.PrivateKey)
}

func sign(template, parent *x509.Certificate, parentKey crypto.PrivateKey) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if parent == nil {
		parent, parentKey = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return Pair{}, fmt.Errorf("sign the certificate of %s: %w", template.Subject.CommonName, err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return Pair{}, err
	}
	return Pair{Cert: Encode(&x509.Certificate{Raw: der}), Key: string(keyPEM)}, nil
}

// spare holds a pre-generated signing key that has not been used.
var spare = make(chan string, 1)

// PrepareSigningKey generates a key in advance, which saves the next caller of NewSigningKey a tenth of a second or more.
func PrepareSigningKey() {
	if key, err := makeSigningKey(); err == nil {
		select {
		case spare <- key:
		default:
		}
	}
}

// NewSigningKey returns a new key for service account tokens, as PEM. It is RSA, which every external token verifier accepts.
func NewSigningKey() (string, error) {
	select {
	case key := <-spare:
		// Generate the next spare later, because the cluster that takes this one needs the CPU first.
		time.AfterFunc(time.Minute, PrepareSigningKey)
		return key, nil
	default:
		return makeSigningKey()
	}
}

func makeSigningKey() (string, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return "", err
	}
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	return string(text), err
}

// Parse returns the first certificate in PEM text.
func Parse(text []byte) (*x509.Certificate, error) {
	for {
		var block *pem.Block
		if block, text = pem.Decode(text); block == nil {
			return nil, errors.New("no PEM certificate found")
		}
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
}

// Due reports whether a certificate needs renewal, because it is unreadable or in the last third of its lifetime.
func Due(text []byte, now time.Time) bool {
	cert, err := Parse(text)
	return err != nil || now.After(cert.NotAfter.Add(-(cert.NotAfter.Sub(cert.NotBefore)-clockSkew)/3))
}

// End returns when a certificate expires, or the zero time if it cannot be read.
func End(text string) time.Time {
	if cert, err := Parse([]byte(text)); err == nil {
		return cert.NotAfter
	}
	return time.Time{}
}

// CrossSign cross-signs a successor CA, so that clients that trust only the CA p also trust what the successor signs.
func (p Pair) CrossSign(successor Pair) (string, error) {
	authority, authorityErr := tls.X509KeyPair([]byte(p.Cert), []byte(p.Key))
	template, err := Parse([]byte(successor.Cert))
	if err = errors.Join(authorityErr, err); err != nil {
		return "", err
	}
	template.SerialNumber = nil
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, template.PublicKey, authority.PrivateKey)
	return Encode(&x509.Certificate{Raw: der}), err
}
