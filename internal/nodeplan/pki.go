package nodeplan

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/pki"
)

const (
	pkiDir     = configDir + "/pki"
	caFile     = pkiDir + "/ca.crt"
	etcdCAFile = pkiDir + "/etcd-ca.crt"
)

// PKI holds the keys that a cluster is made with and keeps for good.
type PKI struct {
	Cluster pki.Pair `json:"cluster"`
	// Etcd has an authority of its own, so that no client of the API server is one of etcd.
	Etcd       pki.Pair `json:"etcd"`
	FrontProxy pki.Pair `json:"frontProxy"`
	// SigningKey signs service account tokens, and EncryptionKey encrypts Secrets in etcd.
	SigningKey    string `json:"signingKey"`
	EncryptionKey string `json:"encryptionKey"`
}

// NewPKI makes the keys of a new cluster.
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
	return []string{k.Cluster.Key, k.Etcd.Key, k.FrontProxy.Key, k.SigningKey, k.EncryptionKey}
}

type certificate struct {
	authority pki.Pair
	subject   pki.Subject
}

// certificate adds a file with a certificate and its key, and returns its path.
func (b *builder) certificate(name string, authority pki.Pair, subject pki.Subject) string {
	path := pkiDir + "/" + name + ".pem"
	if _, added := b.certificates[path]; !added {
		subject.Hosts = slices.Compact(slices.Sorted(slices.Values(subject.Hosts)))
		identity := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q %d", subject.CommonName, subject.Groups, subject.Hosts, subject.Client, authority.Cert, b.node.IssuedAt.Unix()))
		b.certificates[path] = certificate{authority, subject}
		b.Files = append(b.Files, agentapi.File{Path: path, Mode: 0o600, Identity: fmt.Sprintf("%.12x", identity)})
	}
	return path
}

// Issue returns the plan to send to an agent that has some identities already:
// one with a new key and certificate for each that it lacks. The server keeps none of them.
func (p Plan) Issue(has map[string]string, now time.Time) (agentapi.Plan, error) {
	plan := p.Plan
	plan.Files = slices.Clone(plan.Files)
	for i, file := range plan.Files {
		if wanted, ok := p.certificates[file.Path]; ok && has[file.Path] != file.Identity {
			pair, err := wanted.authority.Issue(wanted.subject, now)
			if err != nil {
				return plan, err
			}
			plan.Files[i].Content = pair.Bundle()
		}
	}
	return plan, nil
}
