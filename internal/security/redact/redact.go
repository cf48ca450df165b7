// Package redact removes secrets from text that goes into a status, an event or a log.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"k8s.io/utils/lru"
)

const (
	mask = "[redacted]"
	// minLength is the length of the shortest value to mask. A value such as "on" would mask ordinary words and protect nothing.
	minLength = 4
	// minPartLength is the same for one line or field of a larger value.
	minPartLength = 8
	// MaxLength bounds the text that is returned.
	MaxLength = 2000
)

// shapes match common forms of credentials that were not added to the Set. The text in their groups is kept.
var shapes = []*regexp.Regexp{
	regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|$)`),
	regexp.MustCompile(`(://[^/\s:@]*:)[^/\s@]+(@)`),
	regexp.MustCompile(`(\b(?:Bearer|Basic) )[A-Za-z0-9._~+/=-]{8,}`),
	regexp.MustCompile(`()\beyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*`),
	regexp.MustCompile(`(?i)((?:password|passwd|token|secret[_-]?(?:access[_-]?)?key|client[_-]?secret|api[_-]?key|signature)(?:=|":\s*))(?:"[^"]*"|[^\s&,;]+)`),
}

// fieldValue finds the value in a line of YAML, JSON or INI that sets something secret.
var fieldValue = regexp.MustCompile(`(?i)(?:password|token|secret|key)[\w-]*["']?\s*[:=]\s*["']?([^\s"',}]+)`)

// Set holds secret values. The zero value is ready to use.
type Set struct {
	values, files []string
	mu            sync.Mutex
	// forms caches the encodings of values[:formed]. They are computed when a text first needs them.
	forms  []string
	formed int
}

// Add adds values.
func (s *Set) Add(values ...string) { s.values = append(s.values, values...) }

// AddFile adds a file of any format, and each of its longer lines and comma-separated fields, which a parser's error may quote.
func (s *Set) AddFile(content string) {
	// A larger file cannot appear whole in a message, and its encodings are expensive to compute.
	s.files = append(s.files, content)
	if len(content) <= 8*MaxLength {
		s.Add(content)
	}
}

// quotedParts returns the parts of a file that appear in a text.
func quotedParts(file, text string) (parts []string) {
	for line := range strings.Lines(file) {
		for _, part := range append(strings.Split(line, ","), line) {
			if part = strings.TrimSpace(part); len(part) >= 2*minPartLength && strings.Contains(text, part) {
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// AddData adds the values of a Secret.
func (s *Set) AddData(data map[string][]byte) {
	for _, value := range data {
		s.Add(string(value))
	}
}

// Whole masks the set's values in text, also where they are quoted or encoded,
// and whatever else looks like a credential.
func (s *Set) Whole(text string) string {
	if text == "" {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.formed < len(s.values); s.formed++ {
		if value := s.values[s.formed]; !slices.Contains(s.values[:s.formed], value) {
			s.forms = append(s.forms, formsOf(value)...)
		}
	}
	var needles []string
	for _, form := range s.forms {
		if strings.Contains(text, form) {
			needles = append(needles, form)
		}
	}
	for _, file := range s.files {
		needles = append(needles, quotedParts(file, text)...)
	}
	slices.SortFunc(needles, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, needle := range needles {
		text = strings.ReplaceAll(text, needle, mask)
	}
	for _, shape := range shapes {
		text = shape.ReplaceAllString(text, "${1}"+mask+"${2}")
	}
	return strings.ToValidUTF8(text, "?")
}

// Text is like Whole, but truncates the result to MaxLength.
func (s *Set) Text(text string) string {
	if text = s.Whole(text); len(text) > MaxLength {
		end := MaxLength - len("...")
		for !utf8.RuneStart(text[end]) {
			end--
		}
		text = text[:end] + "..."
	}
	return text
}

// knownForms caches encodings, so that each reconcile of a cluster does not encode and scan the same keys again.
var knownForms = lru.New(256)

// maxCachedBytes is large enough for a kubeconfig, and limits the cache's memory.
const maxCachedBytes = 16 << 10

func formsOf(value string) []string {
	if known, ok := knownForms.Get(value); ok {
		return known.([]string)
	}
	forms := appendForms(nil, value)
	if len(value) <= maxCachedBytes {
		knownForms.Add(value, forms)
	}
	return forms
}

func appendForms(forms []string, value string) []string {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < minLength {
		return forms
	}
	for _, whole := range slices.Compact([]string{value, trimmed}) {
		quoted := strconv.Quote(whole)
		encoded, _ := json.Marshal(whole)
		forms = append(forms, whole, quoted[1:len(quoted)-1], string(encoded[1:len(encoded)-1]),
			url.QueryEscape(whole), url.PathEscape(whole), hex.EncodeToString([]byte(whole)),
			base64.RawStdEncoding.EncodeToString([]byte(whole)), base64.RawURLEncoding.EncodeToString([]byte(whole)))
	}
	for _, match := range fieldValue.FindAllStringSubmatch(value, -1) {
		if len(match[1]) >= minPartLength {
			forms = append(forms, match[1])
		}
	}
	// A long line without spaces is probably one line of a key.
	for line := range strings.Lines(trimmed) {
		if line = strings.TrimSpace(line); len(line) >= 4*minPartLength && !strings.Contains(line, " ") {
			forms = append(forms, line)
		}
	}
	return forms
}

// Error returns an error with masked text that still matches err in errors.Is and errors.As.
func (s *Set) Error(err error) error {
	if err == nil {
		return nil
	}
	return &maskedError{text: s.Text(err.Error()), cause: err}
}

type maskedError struct {
	text  string
	cause error
}

func (e *maskedError) Error() string { return e.text }
func (e *maskedError) Unwrap() error { return e.cause }
