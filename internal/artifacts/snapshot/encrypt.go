package snapshot

import (
	"archive/tar"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"

	"filippo.io/age"
)

const (
	// workFactor is scrypt's cost. It is low because the passphrase is 256 random bits, which need no key stretching.
	workFactor = 10
	// The age format splits its payload into chunks of this size, and adds a tag to each.
	ageChunkBytes, ageTagBytes = 64 << 10, 16
	// A tar archive pads each entry to whole blocks, and ends with two empty ones.
	tarBlockBytes = 512
)

// ErrEncrypted means that a snapshot's database cannot be read without the snapshot key.
var ErrEncrypted = errors.New("it is encrypted, as all snapshots in a bucket are; `slipway snapshot decrypt` makes a copy that needs no key")

// Passphrase derives the passphrase that encrypts a cluster's etcd database in the bucket. The etcd machines receive it.
// It decrypts neither the sealed part of a snapshot nor the database of another cluster that has the same key.
func Passphrase(key, clusterID string) string {
	return hex.EncodeToString(derive(key, "database "+clusterID))
}

// Key returns the given key that the snapshot was sealed with.
func (r *Reader) Key(keys ...string) (string, error) {
	for _, key := range keys {
		if _, err := Unseal[json.RawMessage](key, r.Sealed); err == nil {
			return key, nil
		}
	}
	return "", ErrWrongKey
}

// Encrypted reports whether the snapshot's database is encrypted.
func (m Manifest) Encrypted() bool { return m.FormatVersion >= encryptedFormat }

// database returns the content of the archive's last entry, decrypted if necessary.
func (r *Reader) database(keys []string) (io.Reader, error) {
	header, err := r.archive.Next()
	if err != nil || header.Name != r.databaseEntry() {
		return nil, damaged(err)
	}
	if !r.Encrypted() {
		return r.archive, nil
	}
	if len(keys) == 0 {
		return nil, ErrEncrypted
	}
	var identities []age.Identity
	for _, key := range keys {
		identity, err := age.NewScryptIdentity(Passphrase(key, r.ClusterID))
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(workFactor)
		identities = append(identities, identity)
	}
	plain, err := age.Decrypt(r.archive, identities...)
	if _, unmatched := errors.AsType[*age.NoIdentityMatchError](err); unmatched {
		return nil, ErrWrongKey
	}
	if err != nil {
		return nil, damaged(err)
	}
	return plain, nil
}

// Decrypt writes the snapshot in the unencrypted form that machines store. If it fails, the output is incomplete.
func (r *Reader) Decrypt(to io.Writer, keys ...string) error {
	plain := r.Manifest
	plain.FormatVersion = plainFormat
	archive := tar.NewWriter(to)
	if err := writeHead(archive, plain, r.Sealed, plain.Size); err != nil {
		return err
	}
	if err := r.Extract(archive, keys...); err != nil {
		return err
	}
	return archive.Close()
}

// Decrypted is like Decrypt but returns a reader, which the caller must close.
func (r *Reader) Decrypted(keys ...string) io.ReadCloser {
	content, w := io.Pipe()
	go func() { w.CloseWithError(r.Decrypt(w, keys...)) }()
	return content
}

// redirect is a Writer whose destination can change.
type redirect struct{ io.Writer }

// encrypted returns the snapshot in the form that a bucket stores, and its size, which S3 needs in advance.
// If the snapshot turns out to be damaged, reading fails before the end. The caller must close the content.
func (r *Reader) encrypted(passphrase string) (content io.ReadCloser, size int64, err error) {
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return nil, 0, err
	}
	recipient.SetWorkFactor(workFactor)
	var ageHeader, head bytes.Buffer
	ciphertext := &redirect{&ageHeader}
	encrypter, err := age.Encrypt(ciphertext, recipient)
	if err != nil {
		return nil, 0, err
	}
	chunks := max((r.Size+ageChunkBytes-1)/ageChunkBytes, 1)
	entrySize := int64(ageHeader.Len()) + r.Size + chunks*ageTagBytes

	manifest := r.Manifest
	manifest.FormatVersion = encryptedFormat
	output := &redirect{&head}
	archive := tar.NewWriter(output)
	if err := writeHead(archive, manifest, r.Sealed, entrySize); err != nil {
		return nil, 0, err
	}
	entryBlocks := (entrySize + tarBlockBytes - 1) / tarBlockBytes
	size = int64(head.Len()) + (entryBlocks+2)*tarBlockBytes

	content, w := io.Pipe()
	output.Writer, ciphertext.Writer = w, archive
	write := func() error {
		if _, err := head.WriteTo(w); err != nil {
			return err
		}
		if _, err := ageHeader.WriteTo(archive); err != nil {
			return err
		}
		if err := r.Extract(encrypter); err != nil {
			return err
		}
		return errors.Join(encrypter.Close(), archive.Close())
	}
	go func() { w.CloseWithError(write()) }()
	return content, size, nil
}
