// Package sshkey reads SSH private keys from files and from Secrets.
package sshkey

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"slipway.dev/slipway/internal/text/textfile"
)

const maxBytes = 1 << 20

// ErrLocked means that a key is encrypted and no passphrase was given.
var ErrLocked = errors.New("it needs a passphrase")

// Signer reads the keys privateKey, passphrase and certificate of a Secret.
func Signer(data map[string][]byte) (ssh.Signer, error) {
	text, err := textfile.Decode(data["privateKey"])
	if err != nil {
		return nil, fmt.Errorf("privateKey: %w", err)
	}
	signer, err := ssh.ParsePrivateKey(text)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && len(data["passphrase"]) > 0 {
		signer, err = ssh.ParsePrivateKeyWithPassphrase(text, bytes.TrimRight(data["passphrase"], "\r\n"))
	} else if locked {
		err = ErrLocked
	} else if public, _, _, _, _ := ssh.ParseAuthorizedKey(text); err != nil && public != nil {
		err = errors.New("it is a public key; give the file without .pub")
	}
	if err != nil {
		return nil, fmt.Errorf("privateKey: %w", err)
	}
	if len(data["certificate"]) == 0 {
		return signer, nil
	}
	text, _ = textfile.Decode(data["certificate"])
	key, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	certificate, ok := key.(*ssh.Certificate)
	if !ok {
		return nil, errors.New("certificate: it is not an SSH certificate")
	}
	return ssh.NewCertSigner(certificate, signer)
}

// ReadFile returns the text of a key or a certificate.
func ReadFile(path string) ([]byte, error) { return textfile.Read(path, maxBytes) }

// Complete validates a Secret's data. If the key needs a passphrase, it calls ask and adds the answer to the data.
func Complete(data map[string][]byte, ask func() string) error {
	_, err := Signer(data)
	if errors.Is(err, ErrLocked) {
		data["passphrase"] = []byte(ask())
		_, err = Signer(data)
	}
	return err
}
