// Package snapshot reads and writes etcd snapshots, in files and in S3. A snapshot is a tar
// archive of its manifest, the cluster's keys and spec under encryption, and etcd's database.
package snapshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	formatVersion = 1
	// Suffix ends the name of a snapshot's file or object.
	Suffix = ".snapshot"

	maxHeadBytes = 48 << 20
)

var entries = [...]string{"manifest.json", "cluster.sealed", "etcd.db"}

// Why a snapshot was taken.
const (
	Manual    = "Manual"
	Scheduled = "Schedule"
	Upgrade   = "Upgrade"
)

// ErrDamaged means that a snapshot is not whole, or is none at all.
var ErrDamaged = errors.New("it is truncated or damaged")

var validName = regexp.MustCompile(`^[a-z0-9][-.a-z0-9]{0,199}$`)

// CheckName refuses a name that could not be both a file's and a resource's.
func CheckName(name string) error {
	if !validName.MatchString(name) || len(utilvalidation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%.60q is not a name of lower-case letters, digits, dots and dashes", name)
	}
	return nil
}

// Origin is what a snapshot says of its cluster.
type Origin struct {
	Cluster   string `json:"cluster"`
	ClusterID string `json:"clusterID"`
	Machine   string `json:"machine"`
	// Version is the Kubernetes version that wrote the data, and Keys names the keys that its Secrets may be encrypted under.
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
	// Size and SHA256 are those of the database.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Status describes a snapshot with the places of its copies.
func (m Manifest) Status(machine, url string) v1.EtcdSnapshotStatus {
	return v1.EtcdSnapshotStatus{
		Phase: v1.OperationSucceeded, Trigger: m.Trigger, TakenAt: new(metav1.NewTime(m.TakenAt.Local())), Version: m.Version, Size: m.Size, SHA256: m.SHA256, Machine: machine, URL: url,
	}
}

// Write writes a snapshot.
func Write(w io.Writer, m Manifest, sealed []byte, database io.ReadSeeker) (err error) {
	hash := sha256.New()
	if m.Size, err = io.Copy(hash, database); err != nil {
		return err
	}
	m.FormatVersion, m.SHA256 = formatVersion, hex.EncodeToString(hash.Sum(nil))
	text, textErr := json.MarshalIndent(m, "", "  ")
	_, err = database.Seek(0, io.SeekStart)
	archive, sizes := tar.NewWriter(w), []int64{int64(len(text)), int64(len(sealed)), m.Size}
	for i, content := range []io.Reader{bytes.NewReader(text), bytes.NewReader(sealed), database} {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: entries[i], Mode: 0o600, Size: sizes[i], ModTime: m.TakenAt})
		}
		if err == nil {
			_, err = io.Copy(archive, content)
		}
	}
	return cmp.Or(textErr, err, archive.Close())
}

// Reader is a snapshot whose head has been read.
type Reader struct {
	Manifest
	Sealed  []byte
	archive *tar.Reader
}

// faulty tells an error of the way that a snapshot comes by from one in the snapshot.
type faulty struct{ error }

type watched struct{ io.Reader }

func (w watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Readers return it bare.
		err = faulty{err}
	}
	return n, err
}

func damaged(err error) error {
	if cause, ok := errors.AsType[faulty](err); ok {
		return cause.error
	}
	return ErrDamaged
}

// Open reads a snapshot's head.
func Open(content io.Reader) (*Reader, error) {
	r := &Reader{archive: tar.NewReader(watched{content})}
	for i, name := range entries[:2] {
		header, err := r.archive.Next()
		if err != nil || header.Name != name || header.Size > maxHeadBytes {
			return nil, damaged(err)
		}
		if r.Sealed, err = io.ReadAll(r.archive); err != nil || i == 0 && json.Unmarshal(r.Sealed, &r.Manifest) != nil {
			return nil, damaged(err)
		}
		if r.FormatVersion > formatVersion {
			return nil, fmt.Errorf("it has format version %d, and this Slipway reads up to %d", r.FormatVersion, formatVersion)
		}
	}
	return r, nil
}

// Extract writes the database, and then reports whether that was whole.
func (r *Reader) Extract(to io.Writer) error {
	if header, err := r.archive.Next(); err != nil || header.Name != entries[2] {
		return damaged(err)
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), r.archive)
	if _, writing := errors.AsType[*fs.PathError](err); writing {
		return err
	}
	if err != nil || size != r.Size || hex.EncodeToString(hash.Sum(nil)) != r.SHA256 {
		return damaged(err)
	}
	return nil
}

// Verify reads a whole snapshot.
func Verify(content io.Reader) (*Reader, error) {
	r, err := Open(content)
	if err == nil {
		err = r.Extract(io.Discard)
	}
	return r, err
}
