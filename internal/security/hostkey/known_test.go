package hostkey_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/test/support/sshserver"
)

func certified(t *testing.T, key, authority ssh.Signer, principal string) ssh.Signer {
	t.Helper()
	certificate := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
	if err := certificate.SignCert(rand.Reader, authority); err != nil {
		t.Fatal(err)
	}
	signer, err := ssh.NewCertSigner(certificate, key)
	if err != nil {
		t.Fatal(err)
	}
	return signer
}

func TestAnOfferedKeyIsJudgedByKnownHosts(t *testing.T) {
	key, second, other, authority := sshserver.Ed25519(), sshserver.ECDSA(), sshserver.Ed25519(), sshserver.Ed25519()
	text := func(signer ssh.Signer) string { return hostkey.Text(signer.PublicKey()) }
	plainKeys := []ssh.Signer{key, second}
	withCertificate := []ssh.Signer{key, certified(t, key, authority, "127.0.0.1")}
	for name, c := range map[string]struct {
		serves                 []ssh.Signer
		file, trusted, problem string
	}{
		"a port":                     {plainKeys, "HOST KEY", text(key), ""},
		"a hashed name":              {plainKeys, "# note\nHASHED KEY", text(key), ""},
		"only its second type":       {plainKeys, "HOST SECOND", text(second), ""},
		"an old key and the new one": {plainKeys, "HOST OTHER\nHOST KEY", text(key), ""},
		"another port":               {plainKeys, "127.0.0.1 KEY", "", "not in known_hosts"},
		"another key":                {plainKeys, "\nHOST OTHER", "", "known_hosts:2 has " + ssh.FingerprintSHA256(other.PublicKey())},
		"only a type that it lacks":  {[]ssh.Signer{key}, "HOST SECOND", "", "may be intercepting"},
		"a revoked key":              {plainKeys, "HOST KEY\n@revoked * KEY", "", "is revoked"},
		"a CA":                       {withCertificate, "@cert-authority HOST SIGNER", text(key), ""},
		"another CA":                 {withCertificate, "@cert-authority HOST OTHER", "", "certificate is not valid"},
		"a revoked CA":               {withCertificate, "@cert-authority HOST SIGNER\n@revoked * SIGNER", "", "is revoked"},
		"a certificate for another":  {[]ssh.Signer{certified(t, key, authority, "elsewhere")}, "@cert-authority HOST SIGNER", "", "certificate is not valid"},
		"a CA and no certificate":    {plainKeys, "@cert-authority HOST KEY", "", "not in known_hosts"},
	} {
		t.Run(name, func(t *testing.T) {
			server := sshserver.Start(t, c.serves...)
			host, file := knownhosts.Normalize(server.Address), filepath.Join(t.TempDir(), "known_hosts")
			fill := strings.NewReplacer("HOST", host, "HASHED", knownhosts.HashHostname(host), "KEY", text(key),
				"SECOND", text(second), "OTHER", text(other), "SIGNER", text(authority))
			if err := os.WriteFile(file, []byte(fill.Replace(c.file)), 0o600); err != nil {
				t.Fatal(err)
			}
			known, err := hostkey.Load(file)
			if err != nil {
				t.Fatal(err)
			}
			offered, err := hostkey.Offered(t.Context(), server.Address, known.Algorithms(server.Address), nil)
			if err != nil {
				t.Fatal(err)
			}
			trusted, err := known.Verify(server.Address, offered)
			if c.problem == "" && (err != nil || trusted != c.trusted) {
				t.Errorf("trusted %q, want %q: %v", trusted, c.trusted, err)
			}
			if c.problem != "" && (err == nil || !strings.Contains(err.Error(), c.problem)) {
				t.Errorf("want %q: %v", c.problem, err)
			}
			if server.Logins.Load() > 0 {
				t.Error("reading the key has logged in")
			}
		})
	}
}
