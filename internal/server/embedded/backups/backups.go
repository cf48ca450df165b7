// Package backups keeps a bounded number of an embedded management plane's backups in a private directory.
package backups

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"filippo.io/age"

	"slipway.dev/slipway/internal/service/transfer"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// nameLayout names a backup by when it was taken, so that names sort by age.
const nameLayout = "20060102T150405Z.age"

// tiers say which backups are kept: the newest one in each of the most recent periods that have a backup.
// A burst of changes therefore cannot push out the backup from before it.
var tiers = []struct {
	period time.Duration
	count  int
}{{time.Second, 10}, {time.Hour, 12}, {24 * time.Hour, 7}}

// Store is a directory of backups, and the file of the age key that opens them.
type Store struct{ Dir, KeyFile string }

// Path returns the file of the backup that was taken at a time.
func (s Store) Path(taken time.Time) string {
	return filepath.Join(s.Dir, taken.UTC().Format(nameLayout))
}

// List returns when each backup was taken, the newest first.
func (s Store) List() (times []time.Time, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range slices.Backward(entries) {
		if taken, err := time.Parse(nameLayout, entry.Name()); err == nil {
			times = append(times, taken)
		}
	}
	return times, err
}

// Add stores a backup, and then deletes those that are no longer kept.
func (s Store) Add(backup *transfer.Backup) error {
	recipient, err := s.recipient()
	if err != nil {
		return err
	}
	var sealed bytes.Buffer
	if err := backup.Write(&sealed, recipient); err != nil {
		return err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	if err := atomicfile.WriteFrom(s.Path(backup.TakenAt), &sealed, 0o600); err != nil {
		return err
	}
	return s.prune(backup.TakenAt)
}

// prune never deletes the latest backup, which is not the newest by name if the clock has been set back.
func (s Store) prune(latest time.Time) error {
	times, err := s.List()
	for _, taken := range expired(times) {
		if !taken.Equal(latest) {
			err = errors.Join(err, os.Remove(s.Path(taken)))
		}
	}
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if halfWritten, _ := filepath.Match(".*Z.age[0-9]*", entry.Name()); halfWritten {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir, entry.Name())))
		}
	}
	return err
}

// expired returns the backups that are no longer kept. The times must be sorted newest first.
func expired(times []time.Time) []time.Time {
	kept := map[time.Time]bool{}
	for _, tier := range tiers {
		periods := map[time.Time]bool{}
		for _, taken := range times {
			period := taken.Truncate(tier.period)
			if !periods[period] && len(periods) < tier.count {
				periods[period], kept[taken] = true, true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(times), func(taken time.Time) bool { return kept[taken] })
}

// recipient creates the key only while there is no backup, so that the loss of a key is noticed.
func (s Store) recipient() (age.Recipient, error) {
	text, err := os.ReadFile(s.KeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = s.createKey()
	}
	if err != nil {
		return nil, err
	}
	identity, err := age.ParseX25519Identity(string(bytes.TrimSpace(text)))
	if err != nil {
		// The parser's error may quote the key.
		return nil, fmt.Errorf("%s does not hold an age private key", s.KeyFile)
	}
	return identity.Recipient(), nil
}

func (s Store) createKey() ([]byte, error) {
	existing, err := s.List()
	if err != nil {
		return nil, err
	}
	if len(existing) > 0 {
		return nil, fmt.Errorf("the key of the backups, %s, is missing; restore it, or move %s away to start again with a new key", s.KeyFile, s.Dir)
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	text := []byte(identity.String() + "\n")
	return text, atomicfile.Write(s.KeyFile, text, 0o600)
}
