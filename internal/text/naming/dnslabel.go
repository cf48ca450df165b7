package naming

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// DNSLabel converts text to a DNS label of at most limit characters. A valid label is unchanged. The result may be empty.
func DNSLabel(text string, limit int) string {
	if len(text) <= limit && len(utilvalidation.IsDNS1123Label(text)) == 0 {
		return text
	}
	label := strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(text), "-"), "-")
	if len(label) > limit {
		// Append a hash, because two long names often differ only at the end.
		label = fmt.Sprintf("%s-%.2x", strings.TrimRight(label[:limit-5], "-"), sha256.Sum256([]byte(text)))
	}
	return label
}
