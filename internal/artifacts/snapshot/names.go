package snapshot

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	utilrand "k8s.io/apimachinery/pkg/util/rand"
)

// TimeFormat is the format of the UTC time in a snapshot's name.
const TimeFormat = "20060102-150405"

// NewName returns a name for a snapshot. It ends in random characters, so two that are generated within a second differ.
func NewName(prefix string, now time.Time) string {
	return prefix + "-" + now.UTC().Format(TimeFormat) + "-" + utilrand.String(5)
}

// ResourceName names a snapshot's EtcdSnapshot if another cluster in the namespace already uses the snapshot's own name.
func ResourceName(cluster, name string) string {
	return fmt.Sprintf("%s-%s-%.3x", cluster, shorten(name), sha256.Sum256([]byte(cluster+"/"+name)))
}

// AlternateName is the name that a copy of the snapshot gets on a machine that has a different snapshot of the same name.
func (m Manifest) AlternateName() string {
	return fmt.Sprintf("%s-%.3x", shorten(m.Name), sha256.Sum256([]byte(m.SHA256)))
}

// shorten leaves room in a name for a cluster's name and a hash.
func shorten(name string) string {
	const longest = 160
	return strings.TrimRight(name[:min(len(name), longest)], ".-")
}
