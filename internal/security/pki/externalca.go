package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/text/textfile"
)

// ParseAll reads PEM certificates, and tolerates indentation and comments. It rejects a private key and a truncated block.
func ParseAll(raw []byte) (certs []*x509.Certificate, err error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("is not PEM text (%w); `openssl x509 -inform der` converts a binary certificate", err)
	}
	if bytes.Contains(text, []byte("PRIVATE KEY")) {
		return nil, errors.New("holds a private key; give only certificates")
	}
	var flush []byte
	for line := range bytes.Lines(text) {
		flush = append(flush, bytes.TrimLeft(line, " \t")...)
	}
	for block, rest := pem.Decode(flush); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("block %d is not a CERTIFICATE", len(certs)+1)
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	switch begun := bytes.Count(text, []byte("-----BEGIN")); {
	case begun == 0:
		return nil, errors.New("holds no PEM certificate")
	case begun != len(certs):
		return nil, fmt.Errorf("has %d PEM blocks, of which only %d are complete", begun, len(certs))
	}
	return certs, nil
}

// Encode returns certificates as PEM.
func Encode(certs ...*x509.Certificate) string {
	var text strings.Builder
	for _, cert := range certs {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}))
	}
	return text.String()
}

// ReadAuthority reads a CA that the user provides. Its certificate and chain may be in any order, and are returned leaf to root.
func ReadAuthority(certificates, key []byte) (Pair, error) {
	certs, err := ParseAll(certificates)
	if err != nil {
		return Pair{}, fmt.Errorf("tls.crt %w", err)
	}
	if key, err = textfile.Decode(key); err != nil || !bytes.Contains(key, []byte("PRIVATE KEY-----")) || bytes.Contains(key, []byte("ENCRYPTED")) {
		return Pair{}, errors.New("tls.key must be a PEM private key with no passphrase")
	}
	own := slices.IndexFunc(certs, func(cert *x509.Certificate) bool {
		_, err := tls.X509KeyPair([]byte(Encode(cert)), key)
		return err == nil
	})
	if own < 0 {
		return Pair{}, errors.New("tls.key is not the key of a certificate in tls.crt")
	}
	if cert := certs[own]; !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0 {
		return Pair{}, fmt.Errorf("%q is not a certificate authority: it needs CA:TRUE and keyCertSign", cert.Subject)
	}
	var chain []*x509.Certificate
	for next := own; next >= 0; {
		last := certs[next]
		chain = append(chain, last)
		certs = slices.DeleteFunc(certs, func(cert *x509.Certificate) bool { return cert == last })
		certs = slices.DeleteFunc(certs, last.Equal)
		next = slices.IndexFunc(certs, func(cert *x509.Certificate) bool { return last.CheckSignatureFrom(cert) == nil })
	}
	return Pair{Cert: Encode(chain...), Key: string(key)}, nil
}

// NotAfter returns the earliest expiry in a CA's chain.
func (p Pair) NotAfter() (end time.Time) {
	chain, _ := ParseAll([]byte(p.Cert))
	for _, cert := range chain {
		if end.IsZero() || cert.NotAfter.Before(end) {
			end = cert.NotAfter
		}
	}
	return end
}

// CanSignCAs reports whether a CA may sign another CA for any names. It may not if its path length is used up or it has name constraints.
func (p Pair) CanSignCAs() bool {
	chain, err := ParseAll([]byte(p.Cert))
	for below, cert := range chain {
		constraints := len(cert.PermittedDNSDomains) + len(cert.ExcludedDNSDomains) + len(cert.PermittedIPRanges) + len(cert.ExcludedIPRanges)
		if limited := cert.MaxPathLen > 0 || cert.MaxPathLenZero; limited && cert.MaxPathLen <= below || constraints > 0 {
			return false
		}
	}
	return err == nil
}

// CrossSignFor cross-signs another CA, and returns the chain with which clients that trust p's root accept a server certificate from it.
// The cross-certificate is limited to that server's names and lifetime, so the other CA is trusted for nothing else.
func (p Pair) CrossSignFor(authority, server Pair) (string, error) {
	signer, signerErr := tls.X509KeyPair([]byte(p.Cert), []byte(p.Key))
	subject, authorityErr := Parse([]byte(authority.Cert))
	leaf, err := Parse([]byte(server.Cert))
	if err = errors.Join(signerErr, authorityErr, err); err != nil {
		return "", err
	}
	template := &x509.Certificate{
		RawSubject: subject.RawSubject, SubjectKeyId: subject.SubjectKeyId, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true, PermittedDNSDomainsCritical: true,
	}
	for _, name := range leaf.DNSNames {
		template.PermittedDNSDomains = append(template.PermittedDNSDomains, strings.TrimPrefix(name, "*."))
	}
	for _, ip := range leaf.IPAddresses {
		template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, subject.PublicKey, signer.PrivateKey)
	if err != nil {
		return "", fmt.Errorf("have %q sign the cluster's CA: %w", signer.Leaf.Subject, err)
	}
	return Encode(&x509.Certificate{Raw: der}) + p.Cert, nil
}

// CanServe returns an error if clients would now reject a server certificate that the CA p issues for the given names.
func (p Pair) CanServe(names []string, now time.Time) error {
	trial, issueErr := p.Issue(Subject{CommonName: "trial", Hosts: names}, now)
	chain, err := ParseAll([]byte(trial.Cert + p.Cert))
	if err = errors.Join(issueErr, err); err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now}
	for _, cert := range chain[1:] {
		if now.Before(cert.NotBefore) || now.After(cert.NotAfter) {
			return fmt.Errorf("%q is valid only from %s to %s", cert.Subject, cert.NotBefore.Format(time.RFC3339), cert.NotAfter.Format(time.RFC3339))
		}
		options.Intermediates.AddCert(cert)
	}
	options.Roots.AddCert(chain[len(chain)-1])
	_, err = chain[0].Verify(options)
	return err
}
