// Package compat holds later versions to what earlier ones have promised: their interfaces, and what they have stored.
package compat

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/test/support/testenv"
)

const repository = "../.."

var record = flag.Bool("record", false, "add what is new to the recorded interfaces")

func TestMain(m *testing.M) {
	sandbox.RunIfChild()
	testenv.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// facts describe an interface. A key with " #" in it is a limit on what stands before that: it may be
// eased or dropped, and not added. Every other key is a promise, which must stay as it is.
type facts map[string]string

func eased(limit, was, is string) bool {
	before, _ := strconv.ParseFloat(was, 64)
	after, _ := strconv.ParseFloat(is, 64)
	return was == is || strings.HasPrefix(limit, "max") && after > before || strings.HasPrefix(limit, "min") && after < before
}

// breaks lists what a program written against the promised facts could trip over.
func breaks(promised, now facts) (found []string) {
	for key, was := range promised {
		switch is, kept := now[key]; {
		case strings.Contains(key, " #"):
		case !kept:
			found = append(found, key+" is gone")
		case is != was:
			found = append(found, fmt.Sprintf("%s was %s and is %s", key, was, is))
		}
	}
	for key, is := range now {
		subject, limit, limits := strings.Cut(key, " #")
		_, known := promised[subject]
		if was, had := promised[key]; limits && known && (!had || !eased(limit, was, is)) {
			found = append(found, fmt.Sprintf("%s has a new or tighter limit: %s %s", subject, limit, is))
		}
	}
	slices.Sort(found)
	return found
}

func readFacts(file string) facts {
	all := facts{}
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		all[key] = value
	}
	return all
}

// hold fails on a breaking change, even with -record, and on an addition that is not yet recorded.
func hold(t *testing.T, name string, now facts) {
	t.Helper()
	file := "testdata/" + name + ".txt"
	promised := readFacts(file)
	if found := breaks(promised, now); len(found) > 0 {
		t.Fatalf("this breaks what %s promises:\n%s", file, strings.Join(found, "\n"))
	}
	if maps.Equal(promised, now) && len(now) > 0 {
		return
	}
	if !*record {
		t.Fatalf("%s is out of date; if the additions are meant to last, run go test ./test/compat -record", file)
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(now)) {
		text.WriteString(strings.TrimSuffix(key+"\t"+now[key], "\t") + "\n")
	}
	if err := os.WriteFile(file, []byte(text.String()), 0o644); err != nil {
		t.Fatal(err)
	}
}

func wantBreak(t *testing.T, promised, now facts, want string) {
	t.Helper()
	if found := strings.Join(breaks(promised, now), "\n"); (found == "") != (want == "") || !strings.Contains(found, want) {
		t.Errorf("want a break with %q, or none if that is empty; found %q", want, found)
	}
}

// edited returns a text with its first old replaced.
func edited(t *testing.T, text, old, replacement string) string {
	t.Helper()
	if !strings.Contains(text, old) {
		t.Fatalf("there is no %q to replace", old)
	}
	return strings.Replace(text, old, replacement, 1)
}
