// Package naming checks and derives the names of resources and registries, and suggests the name that a person probably meant.
package naming

import (
	"fmt"
	"strings"
)

// longest bounds the work: no known name is near a word this long.
const longest = 100

// Suggest returns `; did you mean "name"?` for the known name nearest to a word, or "" if none is near.
func Suggest(word string, known []string) string {
	if len(word) > longest {
		return ""
	}
	plain := strings.NewReplacer("-", "", "_", "").Replace
	best, limit := "", max(2, len(word)/3)
	for _, name := range known {
		if d := distance(plain(strings.ToLower(word)), plain(strings.ToLower(name))); d <= limit && d < len(name) {
			best, limit = name, d-1
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// distance counts the letters to add, drop or change.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
