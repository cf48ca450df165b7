// Package naming checks and derives the names of resources and registries, and suggests the name that a person probably meant.
package naming

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longest limits the work. No known name is close to a word of this length.
const longest = 100

// Suggest returns `; did you mean "name"?` for the known name nearest to a word, or "" if none is near.
func Suggest(word string, known []string) string {
	if len(word) > longest {
		return ""
	}
	plain := strings.NewReplacer("-", "", "_", "").Replace
	best, limit := "", max(2, len(word)/3)
	for _, name := range known {
		d := levenshtein.ComputeDistance(plain(strings.ToLower(word)), plain(strings.ToLower(name)))
		if d <= limit && d < len(name) {
			best, limit = name, d-1
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
