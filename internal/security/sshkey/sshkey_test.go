package sshkey

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

type testKey struct {
	signer                             ssh.Signer
	plain, locked, public, certificate []byte
}

func newKey(t *testing.T) testKey {
	t.Helper()
	_, private, keyErr := ed25519.GenerateKey(nil)
	signer, signerErr := ssh.NewSignerFromKey(private)
	plain, plainErr := ssh.MarshalPrivateKey(private, "")
	locked, lockedErr := ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("open sesame"))
	if err := errors.Join(keyErr, signerErr, plainErr, lockedErr); err != nil {
		t.Fatal(err)
	}
	certificate := &ssh.Certificate{Key: signer.PublicKey(), CertType: ssh.UserCert}
	if err := certificate.SignCert(rand.Reader, signer); err != nil {
		t.Fatal(err)
	}
	return testKey{
		signer: signer, plain: pem.EncodeToMemory(plain), locked: pem.EncodeToMemory(locked),
		public: ssh.MarshalAuthorizedKey(signer.PublicKey()), certificate: ssh.MarshalAuthorizedKey(certificate),
	}
}

func TestAKeyIsReadAsPeopleSaveIt(t *testing.T) {
	key := newKey(t)
	fromWindows := append([]byte("\ufeff"), bytes.ReplaceAll(key.plain, []byte("\n"), []byte("\r\n"))...)
	for name, c := range map[string]struct {
		data map[string][]byte
		want []byte
	}{
		"plain":                           {map[string][]byte{"privateKey": key.plain}, key.public},
		"with a byte order mark and CRLF": {map[string][]byte{"privateKey": fromWindows}, key.public},
		"with a passphrase from a file":   {map[string][]byte{"privateKey": key.locked, "passphrase": []byte("open sesame\r\n")}, key.public},
		"with a needless passphrase":      {map[string][]byte{"privateKey": key.plain, "passphrase": []byte("unused")}, key.public},
		"with a certificate":              {map[string][]byte{"privateKey": key.plain, "certificate": key.certificate}, key.certificate},
	} {
		if signer, err := Signer(c.data); err != nil || !bytes.Equal(ssh.MarshalAuthorizedKey(signer.PublicKey()), c.want) {
			t.Errorf("%s: the signer is not the key's: %v", name, err)
		}
	}
}

func TestABadKeyIsRefusedWithItsFieldAndCause(t *testing.T) {
	key := newKey(t)
	for want, data := range map[string]map[string][]byte{
		"privateKey: ssh: no key found":             {},
		"privateKey: it is a public key":            {"privateKey": key.public},
		"privateKey: it needs a passphrase":         {"privateKey": key.locked},
		"password incorrect":                        {"privateKey": key.locked, "passphrase": []byte("guess")},
		"certificate: it is not an SSH certificate": {"privateKey": key.plain, "certificate": key.public},
		"different public key":                      {"privateKey": key.plain, "certificate": newKey(t).certificate},
	} {
		if _, err := Signer(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestAPassphraseIsAskedForOnlyIfTheKeyNeedsOne(t *testing.T) {
	key := newKey(t)
	for want, private := range map[string][]byte{"": key.plain, "open sesame": key.locked} {
		data := map[string][]byte{"privateKey": private}
		if err := Complete(data, func() string { return "open sesame" }); err != nil || string(data["passphrase"]) != want {
			t.Errorf("the passphrase is %q, want %q: %v", data["passphrase"], want, err)
		}
	}
}
