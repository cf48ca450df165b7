package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"slipway.dev/slipway/internal/cli/output"
)

type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	Rounds int     `json:"rounds"`
}

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	last := len(sorted) - 1
	return spread{(sorted[last/2] + sorted[(last+1)/2]) / 2, sorted[0], sorted[last], len(sorted)}
}

// report gathers each round's figures, by part.
type report struct {
	name   string
	order  []string
	values map[string]map[string][]float64
}

func newReport(name string) *report {
	return &report{name: name, values: map[string]map[string][]float64{}}
}

func (r *report) add(part string, got figures) {
	if r.values[part] == nil {
		r.order, r.values[part] = append(r.order, part), map[string][]float64{}
	}
	for name, value := range got {
		r.values[part][name] = append(r.values[part][name], value)
	}
}

func (r *report) median(part, figure string) float64 {
	if values := r.values[part][figure]; len(values) > 0 {
		return spreadOf(values).Median
	}
	return math.NaN()
}

func (f figures) String() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		words = append(words, fmt.Sprintf("%s=%.4g", name, f[name]))
	}
	return strings.Join(words, " ")
}

func hardware() string {
	text := fmt.Sprintf("%d cores", runtime.NumCPU())
	if system, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := system.CPUInfo(); len(cpus) > 0 {
			text += " of " + cpus[0].ModelName
		}
		if memory, err := system.Meminfo(); err == nil && memory.MemTotal != nil {
			text += fmt.Sprintf(", %d GiB", *memory.MemTotal>>20)
		}
	}
	return text
}

func (r *report) print(to io.Writer, headline figures, asJSON bool) error {
	maps.DeleteFunc(headline, func(_ string, value float64) bool { return math.IsNaN(value) })
	parts := map[string]map[string]spread{}
	var rows [][]string
	for _, part := range r.order {
		parts[part] = map[string]spread{}
		for _, name := range slices.Sorted(maps.Keys(r.values[part])) {
			s := spreadOf(r.values[part][name])
			parts[part][name], rows = s, append(rows, []string{part, name, fmt.Sprintf("%.2f", s.Median), fmt.Sprintf("%.2f to %.2f", s.Min, s.Max)})
		}
	}
	if !asJSON {
		for _, name := range slices.Sorted(maps.Keys(headline)) {
			rows = append(rows, []string{r.name, name, fmt.Sprintf("%.2f", headline[name]), ""})
		}
		return output.Table(to, []string{"PART", "FIGURE", "MEDIAN", "RANGE"}, rows)
	}
	whole := map[string]json.RawMessage{"name": encode(r.name), "hardware": encode(hardware()), "parts": encode(parts)}
	for name, value := range headline {
		whole[name] = encode(value)
	}
	return output.Encode(to, output.JSON, whole)
}

// encode writes null for a figure that is NaN.
func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}
