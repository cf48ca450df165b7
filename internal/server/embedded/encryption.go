package embedded

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"slipway.dev/slipway/internal/sys/atomicfile"
)

// Encryption records how the management plane's Secrets are stored. It is zero if they have only been stored unencrypted.
type Encryption struct {
	// KeyDigest identifies the content of the key's file. Once it is set, no other key is ever created.
	KeyDigest string `json:"keyDigest"`
	// Complete is true once none of etcd's files holds an unencrypted Secret.
	Complete bool `json:"complete"`
}

// encryptionConfig is the API server's EncryptionConfiguration. The second provider only reads the Secrets that have not been rewritten yet.
const encryptionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - secretbox: {keys: [{name: plane, secret: %q}]}
      - identity: {}
`

// EncryptionKey returns the file of the key that Secrets are encrypted with.
func (p Plane) EncryptionKey() string { return p.path("pki", "encryption.yaml") }

func digestOf(content []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(content)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// HasData reports whether etcd may hold any data.
func (p Plane) HasData() bool { return exists(p.path(etcdDir, "member")) || exists(p.path(oldEtcdDir)) }

// CheckKey returns an error if the encryption key is missing or has been replaced.
func (p Plane) CheckKey(state State) error {
	// Without the state file, it is unknown whether the data is encrypted.
	unrecorded := p.HasData() && !exists(p.path(stateFile))
	if state.Encryption.KeyDigest == "" && !unrecorded {
		return nil
	}
	content, err := os.ReadFile(p.EncryptionKey())
	problem := ""
	switch {
	case errors.Is(err, fs.ErrNotExist):
		problem = "is missing"
	case err != nil:
		return err
	case !unrecorded && digestOf(content) != state.Encryption.KeyDigest:
		problem = "has been changed"
	default:
		return nil
	}
	return fmt.Errorf("the key of the management plane's Secrets, %s, %s, and they cannot be read without it; "+
		"restore the original file, or restore a backup from %s into a new management plane, as docs/recovery.md describes",
		p.EncryptionKey(), problem, p.BackupDir())
}

// ensureKey creates the encryption key if there has never been one. The caller stores the state before the API server starts.
func (p Plane) ensureKey(state *State) error {
	if err := p.CheckKey(*state); err != nil || state.Encryption.KeyDigest != "" {
		return err
	}
	content, err := os.ReadFile(p.EncryptionKey())
	if errors.Is(err, fs.ErrNotExist) {
		key := make([]byte, 32)
		_, _ = rand.Read(key)
		content = fmt.Appendf(nil, encryptionConfig, base64.StdEncoding.EncodeToString(key))
		err = atomicfile.Write(p.EncryptionKey(), content, 0o600)
	}
	if err != nil {
		return err
	}
	state.Encryption = Encryption{KeyDigest: digestOf(content), Complete: !p.HasData()}
	return nil
}
