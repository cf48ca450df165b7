package naming

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
)

var foreign = regexp.MustCompile(`[^a-z0-9]+`)

// DNSLabel returns text itself if that is a DNS label within the limit, and else the nearest that is. It may be empty.
func DNSLabel(text string, limit int) string {
	if len(text) <= limit && len(utilvalidation.IsDNS1123Label(text)) == 0 {
		return text
	}
	label := strings.Trim(foreign.ReplaceAllString(strings.ToLower(text), "-"), "-")
	if len(label) > limit {
		// Two long names often differ only at their ends.
		label = fmt.Sprintf("%s-%.2x", strings.TrimRight(label[:limit-5], "-"), sha256.Sum256([]byte(text)))
	}
	return label
}
