package preview

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// maxPath bounds the memory of a comparison, in which every value repeats the keys above it.
const maxPath = 512

// flattenInto adds the path and the JSON of each value at or below a path. Nulls and empty values have paths too.
func flattenInto(values map[string]string, path string, text json.RawMessage) {
	var fields map[string]json.RawMessage
	var items []map[string]json.RawMessage
	isMap := json.Unmarshal(text, &fields) == nil && len(fields) > 0
	isListOfMaps := !isMap && json.Unmarshal(text, &items) == nil && len(items) > 0
	switch {
	case !isMap && !isListOfMaps:
		values[path] = string(text)
	case len(path) > maxPath:
		values[path] = fmt.Sprintf("(%d bytes with the digest %.4x)", len(text), sha256.Sum256(text))
	case isMap:
		for key, value := range fields {
			flattenInto(values, childPath(path, key), value)
		}
	default:
		flattenItems(values, path, items)
	}
}

// flattenItems tells the items of a list apart by their names, so that one which is taken out does not shift the others.
func flattenItems(values map[string]string, path string, items []map[string]json.RawMessage) {
	var order []string
	uses, anyNamed := map[string]int{}, false
	for i, item := range items {
		name, named := takeName(item)
		if !named {
			name = strconv.Itoa(i)
		}
		uses[name]++
		if uses[name] > 1 {
			name = fmt.Sprintf("%s#%d", name, uses[name])
		}
		order, anyNamed = append(order, name), anyNamed || named
		// What was decoded from JSON can be encoded again.
		rest, _ := json.Marshal(item)
		flattenInto(values, fmt.Sprintf("%s[%s]", path, name), rest)
	}
	// The order may matter to a chart or a driver.
	if anyNamed && len(items) > 1 && isFreeForm(path) {
		names, _ := json.Marshal(order)
		values[path+" (order)"] = string(names)
	}
}

// takeName returns the name of a list's item, and removes it from the item unless it is the only field.
func takeName(item map[string]json.RawMessage) (name string, found bool) {
	for _, key := range []string{"name", "path"} {
		if json.Unmarshal(item[key], &name) != nil || name == "" {
			continue
		}
		if len(item) > 1 {
			delete(item, key)
		}
		return name, true
	}
	return "", false
}

// isFreeForm reports whether a path is within a chart's values or a driver's config.
func isFreeForm(path string) bool {
	path += "."
	return strings.Contains(path, ".chart.values.") || strings.Contains(path, ".config.")
}

var escapeKey = strings.NewReplacer(`\`, `\\`, `.`, `\.`, `[`, `\[`).Replace

// childPath escapes a key of a free-form value as Helm's --set does, so that the key a.b is not b within a.
func childPath(path, key string) string {
	if isFreeForm(path) {
		key = escapeKey(key)
	}
	return path + "." + key
}
