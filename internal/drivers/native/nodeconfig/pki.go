package nodeconfig

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	pkiDir     = configDir + "/pki"
	caFile     = pkiDir + "/ca.crt"
	etcdCAFile = pkiDir + "/etcd-ca.crt"
)

// PKI holds the keys that a cluster keeps until they are rotated.
type PKI struct {
	Cluster pki.Pair `json:"cluster"`
	// Etcd has its own CA, so that etcd accepts no client certificate that is meant for the API server.
	Etcd       pki.Pair `json:"etcd"`
	FrontProxy pki.Pair `json:"frontProxy"`
	// SigningKey signs service account tokens, and EncryptionKey encrypts Secrets in etcd.
	SigningKey    string `json:"signingKey"`
	EncryptionKey string `json:"encryptionKey"`
	// EncryptionKeyName is stored with each Secret. It is empty for the first key.
	EncryptionKeyName string `json:"encryptionKeyName,omitempty"`

	// Trusted are the keys that a rotation is going to or coming from. They verify and decrypt, but do not sign or encrypt.
	Trusted *PKI `json:"trusted,omitempty"`
	// ReadKeys are, by name, further keys that Secrets may be encrypted under.
	ReadKeys map[string]string `json:"readKeys,omitempty"`
	// Vouchers are cross-signed CA certificates, newest first. The API server sends them for pods that have read only an older CA.
	Vouchers []string `json:"vouchers,omitempty"`
}

func (k *PKI) encryptionKeyName() string { return cmp.Or(k.EncryptionKeyName, "key1") }

// EncryptionKeys returns, by name, all keys that Secrets can be read with.
func (k *PKI) EncryptionKeys() map[string]string {
	all := map[string]string{k.encryptionKeyName(): k.EncryptionKey}
	maps.Copy(all, k.ReadKeys)
	if k.Trusted != nil {
		all[k.Trusted.encryptionKeyName()] = k.Trusted.EncryptionKey
	}
	return all
}

// trust returns one of the keys, followed by its counterpart in a rotation.
func (k *PKI) trust(of func(*PKI) string) string {
	if k.Trusted == nil || of(k.Trusted) == of(k) {
		return of(k)
	}
	return of(k) + of(k.Trusted)
}

// ClusterAuthorities returns the certificates that clients of the API server are to trust.
func (k *PKI) ClusterAuthorities() string {
	return k.trust(func(k *PKI) string { return k.Cluster.Cert })
}
func (k *PKI) etcdAuthorities() string { return k.trust(func(k *PKI) string { return k.Etcd.Cert }) }

// Successor returns a copy in which the rotated keys are replaced by new ones.
func (k *PKI) Successor(cluster string, rotated []v1.Key, now time.Time) (*PKI, error) {
	stamp := strconv.FormatInt(now.Unix(), 10)
	fresh, err := NewPKI(cluster+"-"+stamp, now)
	next := *k
	if slices.Contains(rotated, v1.KeyAuthorities) && err == nil {
		var crossSigned string
		crossSigned, err = k.Cluster.CrossSign(fresh.Cluster)
		next.Cluster, next.Etcd, next.FrontProxy = fresh.Cluster, fresh.Etcd, fresh.FrontProxy
		next.Vouchers = append([]string{crossSigned}, k.Vouchers[:min(len(k.Vouchers), 2)]...)
	}
	if slices.Contains(rotated, v1.KeyServiceAccount) {
		next.SigningKey = fresh.SigningKey
	}
	if slices.Contains(rotated, v1.KeyEncryption) {
		next.EncryptionKey = fresh.EncryptionKey
		next.EncryptionKeyName = fmt.Sprintf("key-%.6x", sha256.Sum256([]byte(fresh.EncryptionKey)))
	}
	return &next, err
}

// NewPKI generates the keys of a new cluster.
func NewPKI(cluster string, now time.Time) (*PKI, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key)
	keys := &PKI{EncryptionKey: base64.StdEncoding.EncodeToString(key)}
	var failures [4]error
	keys.Cluster, failures[0] = pki.NewAuthority(cluster+"-ca", now)
	keys.Etcd, failures[1] = pki.NewAuthority(cluster+"-etcd-ca", now)
	keys.FrontProxy, failures[2] = pki.NewAuthority(cluster+"-front-proxy-ca", now)
	keys.SigningKey, failures[3] = pki.NewSigningKey()
	return keys, errors.Join(failures[:]...)
}

// Secrets lists the values that must never be shown.
func (k *PKI) Secrets() []string {
	if k == nil {
		return nil
	}
	private := []string{k.Cluster.Key, k.Etcd.Key, k.FrontProxy.Key, k.SigningKey}
	return slices.Concat(private, slices.Collect(maps.Values(k.EncryptionKeys())), k.Trusted.Secrets())
}

type certificate struct {
	authority pki.Pair
	subject   pki.Subject
	chain     string
	// crossSigner, if set, cross-signs the CA for this one certificate.
	crossSigner *pki.Pair
}

// certificate adds a file with a certificate and its key, and returns its path.
func (b *builder) certificate(name string, authority pki.Pair, subject pki.Subject) string {
	path := pkiDir + "/" + name + ".pem"
	if _, added := b.certificates[path]; !added {
		subject.Hosts = slices.Compact(slices.Sorted(slices.Values(subject.Hosts)))
		identity := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q %d",
			subject.CommonName, subject.Groups, subject.Hosts, subject.Client, authority.Cert, b.node.IssuedAt.Unix()))
		subject.Lifetime = b.node.Lifetime
		b.certificates[path] = certificate{authority: authority, subject: subject}
		if name == "apiserver" {
			b.certificates[path] = certificate{authority: authority, subject: subject, chain: strings.Join(b.cluster.PKI.Vouchers, "")}
		}
		b.Files = append(b.Files, agentapi.File{Path: path, Mode: 0o600, Identity: fmt.Sprintf("%.12x", identity)})
	}
	return path
}

// Issue returns the node config to send to an agent. It has a new key and certificate for each
// identity that the agent does not have yet. The server keeps none of them.
func (c Config) Issue(has map[string]string, now time.Time) (agentapi.NodeConfig, error) {
	issued := c.NodeConfig
	issued.Files = slices.Clone(issued.Files)
	for i, file := range issued.Files {
		if wanted, ok := c.certificates[file.Path]; ok && has[file.Path] != file.Identity {
			pair, err := wanted.authority.Issue(wanted.subject, now)
			var crossCert string
			if err == nil && wanted.crossSigner != nil {
				crossCert, err = wanted.crossSigner.CrossSignFor(wanted.authority, pair)
			}
			if err != nil {
				return issued, err
			}
			pair.Cert += crossCert + wanted.chain
			issued.Files[i].Content = pair.Bundle()
		}
	}
	return issued, nil
}
