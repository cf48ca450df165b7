// Package snapshot reads and writes etcd snapshots, in files and in S3. A snapshot is a tar archive of a manifest,
// the cluster's encrypted keys and spec (the sealed part), and etcd's database. In a bucket, the database is encrypted too.
package snapshot

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// plainFormat is the format version of the snapshots on machines, and encryptedFormat that of those in a bucket.
	plainFormat, encryptedFormat = 1, 2
	// Suffix is the extension of a snapshot's file or object.
	Suffix = ".snapshot"

	maxHeadBytes = 48 << 20
)

// headEntries are the archive's entries before the database.
var headEntries = [...]string{"manifest.json", "cluster.sealed"}

// The triggers, which say why a snapshot was taken.
const (
	Manual    = "Manual"
	Scheduled = "Schedule"
	Upgrade   = "Upgrade"
	Restore   = "Restore"
)

// ErrDamaged means that a file is incomplete, corrupt, or not a snapshot at all.
var ErrDamaged = errors.New("it is truncated or damaged")

var validName = regexp.MustCompile(`^[a-z0-9][-.a-z0-9]{0,199}$`)

// CheckName rejects a name that is not valid both as a file name and as a resource name.
func CheckName(name string) error {
	if !validName.MatchString(name) || len(utilvalidation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%.60q is not a name of lower-case letters, digits, dots and dashes", name)
	}
	return nil
}

// Origin identifies the cluster and the machine that a snapshot was taken on.
type Origin struct {
	Cluster   string `json:"cluster"`
	ClusterID string `json:"clusterID"`
	Machine   string `json:"machine"`
	// Version is the Kubernetes version that wrote the data. Keys names the encryption keys that its Secrets may need.
	Version string   `json:"version"`
	Keys    []string `json:"keys"`
}

// Manifest describes a snapshot.
type Manifest struct {
	FormatVersion int    `json:"formatVersion"`
	Name          string `json:"name"`
	Origin
	Trigger string    `json:"trigger"`
	TakenAt time.Time `json:"takenAt"`
	// Size and SHA256 describe the unencrypted database.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Object is the snapshot's key in the bucket. It is set only by List.
	Object string `json:"-"`
}

func (m Manifest) databaseEntry() string {
	if m.Encrypted() {
		return "etcd.db.age"
	}
	return "etcd.db"
}

// Status returns the status of the snapshot's EtcdSnapshot, with the machine and the URL that have a copy.
func (m Manifest) Status(machine, url string) v1.EtcdSnapshotStatus {
	return v1.EtcdSnapshotStatus{
		Phase: v1.OperationSucceeded, Trigger: m.Trigger, TakenAt: new(metav1.NewTime(m.TakenAt.Local())),
		Version: m.Version, Size: m.Size, SHA256: m.SHA256, Machine: machine, URL: url,
	}
}

// Write writes a snapshot.
func Write(w io.Writer, m Manifest, sealed []byte, database io.ReadSeeker) (err error) {
	hash := sha256.New()
	if m.Size, err = io.Copy(hash, database); err != nil {
		return err
	}
	m.FormatVersion, m.SHA256 = plainFormat, hex.EncodeToString(hash.Sum(nil))
	if _, err := database.Seek(0, io.SeekStart); err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := writeHead(archive, m, sealed, m.Size); err != nil {
		return err
	}
	if _, err := io.Copy(archive, database); err != nil {
		return err
	}
	return archive.Close()
}

// writeHead writes everything that precedes the content of the database entry.
func writeHead(archive *tar.Writer, m Manifest, sealed []byte, entrySize int64) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: m.TakenAt})
	}
	for i, content := range [][]byte{text, sealed} {
		if err := begin(headEntries[i], int64(len(content))); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return begin(m.databaseEntry(), entrySize)
}

// Reader is a snapshot whose head has been read.
type Reader struct {
	Manifest
	Sealed  []byte
	archive *tar.Reader
}

// ioError marks an error of the underlying reader or writer, as opposed to damage in the snapshot itself.
type ioError struct{ error }

type watchedReader struct{ io.Reader }

func (w watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Readers return it bare.
		err = ioError{err}
	}
	return n, err
}

func damaged(err error) error {
	if cause, ok := errors.AsType[ioError](err); ok {
		return cause.error
	}
	return ErrDamaged
}

// Open reads a snapshot's head.
func Open(content io.Reader) (*Reader, error) {
	r := &Reader{archive: tar.NewReader(watchedReader{content})}
	for i, name := range headEntries {
		header, err := r.archive.Next()
		if err != nil || header.Name != name || header.Size > maxHeadBytes {
			return nil, damaged(err)
		}
		if r.Sealed, err = io.ReadAll(r.archive); err != nil || i == 0 && json.Unmarshal(r.Sealed, &r.Manifest) != nil {
			return nil, damaged(err)
		}
		if r.FormatVersion > encryptedFormat {
			return nil, fmt.Errorf("it has format version %d, and this Slipway reads up to %d", r.FormatVersion, encryptedFormat)
		}
	}
	return r, nil
}

// watchedWriter marks the destination's errors as ioErrors.
type watchedWriter struct{ io.Writer }

func (w watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		err = ioError{err}
	}
	return n, err
}

// Extract writes the database, and then verifies its size and digest. An encrypted database needs its snapshot key among keys.
func (r *Reader) Extract(to io.Writer, keys ...string) error {
	database, err := r.database(keys)
	if err != nil {
		return err
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(watchedWriter{to}, hash), io.LimitReader(database, r.Size))
	if err != nil || size != r.Size || hex.EncodeToString(hash.Sum(nil)) != r.SHA256 {
		return damaged(err)
	}
	if extra, err := io.CopyN(io.Discard, database, 1); extra > 0 || !errors.Is(err, io.EOF) {
		return damaged(err)
	}
	return nil
}

// Verify reads and verifies a whole snapshot. An encrypted one needs its snapshot key among keys.
func Verify(content io.Reader, keys ...string) (*Reader, error) {
	r, err := Open(content)
	if err == nil {
		err = r.Extract(io.Discard, keys...)
	}
	return r, err
}
