package pki_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/test/support/company"
)

func TestAnAuthorityIsReadAsPeopleSaveIt(t *testing.T) {
	root := company.Root(t)
	issuer := company.Intermediate(t, root, nil)
	chain := issuer.Cert + root.Cert
	for name, text := range map[string]string{
		"plain": chain, "root first": root.Cert + issuer.Cert, "twice": chain + chain, "with a stranger": company.Root(t).Cert + chain,
		"from Windows": "\ufeff" + strings.ReplaceAll(chain, "\n", "\r\n"), "with comments": "# ours\n" + issuer.Cert + "subject=CN = x\n" + root.Cert,
		"indented": "  " + strings.ReplaceAll(chain, "\n", "\n  "), "no last line end": strings.TrimSpace(chain),
	} {
		got, err := pki.ReadAuthority([]byte(text), []byte(strings.ReplaceAll(issuer.Key, "\n", "\r\n")))
		if err != nil || got != (pki.Pair{Cert: chain, Key: issuer.Key}) {
			t.Errorf("%s: %v", name, err)
		}
	}
	leaf, _ := issuer.Issue(pki.Subject{CommonName: "leaf"}, time.Now())
	for want, given := range map[string]pki.Pair{
		"no PEM certificate": {Key: issuer.Key}, "only 1 are complete": {Cert: chain[:len(chain)-40], Key: issuer.Key},
		"holds a private key":         {Cert: chain + issuer.Key, Key: issuer.Key},
		"not the key":                 {Cert: issuer.Cert, Key: root.Key},
		"no passphrase":               {Cert: chain, Key: strings.ReplaceAll(issuer.Key, "RSA PRIVATE", "ENCRYPTED PRIVATE")},
		"not a certificate authority": leaf, "-inform der": {Cert: "0\x82\x01\x00", Key: issuer.Key},
	} {
		if _, err := pki.ReadAuthority([]byte(given.Cert), []byte(given.Key)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestAPathLengthAboveTheAuthorityCounts(t *testing.T) {
	for length, want := range map[int]bool{1: false, 2: true} {
		above := company.Intermediate(t, company.Root(t), func(c *x509.Certificate) { c.MaxPathLen = length })
		issuer := company.Intermediate(t, above, nil)
		if issuer.Cert += above.Cert; issuer.CanSignCAs() != want {
			t.Errorf("under a path length of %d, want %t", length, want)
		}
	}
}
