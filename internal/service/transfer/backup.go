package transfer

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/sys/buildinfo"
)

const (
	backupVersion = 1
	// maxBackupBytes bounds the JSON within the file.
	maxBackupBytes = 1 << 30
)

// Backup is the whole state of a management cluster. Its file is this as JSON, compressed by gzip and encrypted by age.
type Backup struct {
	FormatVersion int       `json:"formatVersion"`
	ID            string    `json:"id"`
	TakenAt       time.Time `json:"takenAt"`
	// Slipway is the version that wrote it, and Revision is the revision of the management cluster's CRDs.
	Slipway  string                       `json:"slipway"`
	Revision int                          `json:"revision"`
	Objects  []*unstructured.Unstructured `json:"objects"`
}

// Take reads a consistent copy of a management cluster's state. It pauses nothing.
func Take(ctx context.Context, from *client.Client) (*Backup, error) {
	p, err := open(from)
	if err != nil {
		return nil, err
	}
	b := &Backup{FormatVersion: backupVersion, ID: rand.Text(), TakenAt: time.Now().UTC().Truncate(time.Second), Slipway: buildinfo.Version()}
	if b.Revision, err = p.revision(ctx, 1); err != nil {
		return nil, err
	}
	all, err := p.read(ctx, "")
	b.Objects = slices.DeleteFunc(all, func(o object) bool { return !portable(o) })
	return b, err
}

// Clusters returns the backup's Clusters.
func (b *Backup) Clusters() []*unstructured.Unstructured { return ofKind(b.Objects, kindCluster) }

// Write encrypts the backup so that each of the recipients can read it.
func (b *Backup) Write(w io.Writer, recipients ...age.Recipient) error {
	plain, err := json.Marshal(b)
	if err != nil {
		return err
	}
	if len(plain) > maxBackupBytes {
		return fmt.Errorf("the state has %d MiB, past the limit of %d", len(plain)>>20, maxBackupBytes>>20)
	}
	sealed, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	zipped := gzip.NewWriter(sealed)
	_, err = zipped.Write(plain)
	return errors.Join(err, zipped.Close(), sealed.Close())
}

// Read decrypts a backup, and returns it only if it is complete.
func Read(r io.Reader, identities ...age.Identity) (*Backup, error) {
	opened, err := age.Decrypt(r, identities...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return nil, errors.New("it was encrypted with another passphrase or key")
	} else if err != nil {
		return nil, fmt.Errorf("not a backup, or its start is damaged: %w", err)
	}
	var plain []byte
	unzipped, err := gzip.NewReader(opened)
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(unzipped, maxBackupBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	if len(plain) > maxBackupBytes {
		return nil, fmt.Errorf("its content is past the limit of %d MiB", maxBackupBytes>>20)
	}
	// The parser's error may quote a credential.
	b := &Backup{}
	switch err := json.Unmarshal(plain, b); {
	case b.FormatVersion > backupVersion:
		return nil, fmt.Errorf("it has format version %d, and this Slipway reads up to %d; run a newer one", b.FormatVersion, backupVersion)
	case err != nil || b.FormatVersion < 1 || b.ID == "" || slices.Contains(b.Objects, nil):
		return nil, errors.New("its content is not a backup of Slipway")
	}
	known, err := kinds()
	if err != nil {
		return nil, err
	}
	for _, o := range b.Objects {
		if kind, ok := known[o.GetKind()]; !ok || !ours(o) ||
			kind.Resource.GroupVersion().String() != o.GetAPIVersion() || kind.Namespaced == (o.GetNamespace() == "") {
			return nil, fmt.Errorf("it holds %s, which this Slipway does not know; run a newer one", describe(o))
		}
	}
	slices.SortFunc(b.Objects, inOrder)
	return b, nil
}
