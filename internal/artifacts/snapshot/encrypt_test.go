package snapshot

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

const testKey = "a key of at least twenty-four characters"

func plainSnapshot(t *testing.T, database string) []byte {
	t.Helper()
	sealed, err := Seal(testKey, "the cluster's keys")
	var content bytes.Buffer
	manifest := Manifest{Name: "first", Origin: Origin{ClusterID: "one"}, TakenAt: time.Unix(1e9, 0).UTC()}
	if err := errors.Join(err, Write(&content, manifest, sealed, strings.NewReader(database))); err != nil {
		t.Fatal(err)
	}
	return content.Bytes()
}

func encrypt(t *testing.T, plain []byte) (stored []byte, size int64, err error) {
	t.Helper()
	source, err := Open(bytes.NewReader(plain))
	if err != nil {
		t.Fatal(err)
	}
	content, size, err := source.encrypted(Passphrase(testKey, "one"))
	if err != nil {
		t.Fatal(err)
	}
	stored, err = io.ReadAll(content)
	return stored, size, errors.Join(err, content.Close())
}

func TestAnEncryptedSnapshotHasTheAnnouncedSizeAndDecryptsToTheOriginal(t *testing.T) {
	for _, length := range []int{0, 1, 511, ageChunkBytes - 1, ageChunkBytes, ageChunkBytes + 1, 3 * ageChunkBytes} {
		plain := plainSnapshot(t, strings.Repeat("s", length))
		stored, size, err := encrypt(t, plain)
		if err != nil || int64(len(stored)) != size || bytes.Contains(stored, []byte("ssssssssssssssss")) {
			t.Fatalf("%d bytes: announced %d and wrote %d, or left some in clear: %v", length, size, len(stored), err)
		}
		var decrypted bytes.Buffer
		read, err := Open(bytes.NewReader(stored))
		if err == nil {
			err = read.Decrypt(&decrypted, "an earlier key", testKey)
		}
		if err != nil || !bytes.Equal(decrypted.Bytes(), plain) {
			t.Errorf("%d bytes: it decrypts to something else: %v", length, err)
		}
	}
}

func TestAnEncryptedSnapshotSaysWhyItDoesNotOpen(t *testing.T) {
	stored, _, err := encrypt(t, plainSnapshot(t, strings.Repeat("s", 2*ageChunkBytes)))
	if err != nil {
		t.Fatal(err)
	}
	flipped := bytes.Clone(stored)
	flipped[len(flipped)/2] ^= 1
	for name, c := range map[string]struct {
		content []byte
		keys    []string
		want    error
	}{
		"no key":      {stored, nil, ErrEncrypted},
		"another key": {stored, []string{"another"}, ErrWrongKey},
		"flipped bit": {flipped, []string{testKey}, ErrDamaged},
		"truncated":   {stored[:len(stored)-4000], []string{testKey}, ErrDamaged},
	} {
		if _, err := Verify(bytes.NewReader(c.content), c.keys...); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestADamagedSnapshotIsNeverUploadedWhole(t *testing.T) {
	damaged := bytes.Replace(plainSnapshot(t, "the database"), []byte("the database"), []byte("the dayabase"), 1)
	if stored, size, err := encrypt(t, damaged); !errors.Is(err, ErrDamaged) || int64(len(stored)) >= size {
		t.Errorf("wrote %d of %d bytes: %v", len(stored), size, err)
	}
}

func TestAClusterIDStaysInsideItsFolder(t *testing.T) {
	for _, id := range []string{"..", "../other/id", "a/b", "."} {
		bucket := Bucket{ClusterID: id}
		bucket.Folder = "prod/dev"
		if key := bucket.object("first"); !strings.HasPrefix(key, "prod/dev/") || strings.Count(key, "/") != 3 {
			t.Errorf("the ID %q gives the key %s", id, key)
		}
	}
}
