package support

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// Shorter texts, such as "on", would mask ordinary words and protect nothing.
	shortestValue = 4
	shortestPart  = 8
	// longestValue bounds what is looked for as a whole. Of a longer text, the lines and words still are.
	longestValue = 4096
)

var (
	secretName = regexp.MustCompile(`(?i)pass|token|secret|key|credential|auth|\bpin\b`)
	// setting finds a name and its value in YAML, JSON, TOML, INI or a command line.
	setting = regexp.MustCompile(`([\w.-]+)["']?[ \t]*[:=][ \t]*["']?([^\s"',}]+)`)
	word    = regexp.MustCompile(`[^\s"'` + "`" + `,;:=&@{}\[\]()<>\\]+`)
	// ordinary is a word, path or field name with no digit or symbol in it. Masking those would make logs unreadable.
	ordinary = regexp.MustCompile(`^[./_-]*[A-Za-z][a-z]+([A-Z./_-][a-z]{2,})*[./_-]*$`)
)

// Withheld is the text that a bundle leaves out. The zero value is ready to use. Mask may be called concurrently, once all is added.
type Withheld struct {
	needles  map[string]bool
	once     sync.Once
	replacer *strings.Replacer
}

// AddText adds a value of any format: whole, by its lines, and by those of its words that could be a secret.
func (w *Withheld) AddText(text string) {
	whole := strings.TrimSpace(text)
	if quantity.MatchString(whole) {
		return
	}
	w.add(whole, shortestValue)
	w.add(base64.RawStdEncoding.EncodeToString([]byte(text)), shortestPart)
	for line := range strings.Lines(whole) {
		w.add(strings.TrimSpace(line), shortestPart)
	}
	for _, match := range setting.FindAllStringSubmatch(whole, -1) {
		if secretName.MatchString(match[1]) && !quantity.MatchString(match[2]) {
			w.add(match[2], shortestValue)
		}
	}
	for _, part := range word.FindAllString(whole, -1) {
		if !ordinary.MatchString(part) {
			w.add(part, shortestPart)
		}
	}
}

// AddJSON adds every string and long number among the values of a JSON document.
func (w *Withheld) AddJSON(value json.RawMessage) {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return
		}
		isKey := bytes.HasPrefix(bytes.TrimSpace(value[decoder.InputOffset():]), []byte(":"))
		if text, ok := token.(string); ok && !isKey {
			w.AddText(text)
		} else if number, ok := token.(json.Number); ok {
			w.add(number.String(), shortestPart)
		}
	}
}

func (w *Withheld) add(needle string, shortest int) {
	if len(needle) < shortest || len(needle) > longestValue {
		return
	}
	if w.needles == nil {
		w.needles = map[string]bool{}
	}
	// Logs quote what they repeat.
	quoted := encode(needle)
	w.needles[needle], w.needles[string(quoted[1:len(quoted)-1])] = true, true
}

// Mask replaces all that was added, wherever a text has it.
func (w *Withheld) Mask(text string) string {
	w.once.Do(func() {
		longestFirst := slices.SortedFunc(maps.Keys(w.needles), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
		var pairs []string
		for _, needle := range longestFirst {
			pairs = append(pairs, needle, LeftOut)
		}
		w.replacer = strings.NewReplacer(pairs...)
	})
	return w.replacer.Replace(text)
}
