package preview

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/redact"
)

// Hidden stands for a value that may be secret.
const Hidden = "(hidden)"

// Field is one value that changes. From is empty for one that is added, and To for one that goes.
type Field struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// secretPath matches the fields whose values are not shown.
var secretPath = regexp.MustCompile(`(?i)^(data|stringData|binaryData)\.|\.env\[[^]]*(password|passwd|token|secret|key)[^]]*\]\.value$|^spec\.addons\[.*\]\.manifest$|(password|passwd|token|secret[-_]?(access[-_]?)?key|client[-_]?secret|api[-_]?key|private[-_]?key)$`)

// Diff compares what people write of two versions of a resource, of which the first may be nil. Values are JSON.
func Diff(before, after *unstructured.Unstructured) (fields []Field) {
	was, now := flatten(before), flatten(after)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))))) {
		if was[path] != now[path] {
			fields = append(fields, Field{Path: path, From: mask(path, was[path]), To: mask(path, now[path])})
		}
	}
	return fields
}

// Masked returns all of a resource that says something, status too, as a value for each path.
func Masked(object *unstructured.Unstructured) map[string]string {
	values := flatten(object, "status", "metadata.name", "metadata.creationTimestamp", "metadata.deletionTimestamp", "metadata.generation", "metadata.finalizers")
	for path, value := range values {
		// A string is shown without its quotes.
		_ = json.Unmarshal([]byte(value), &value)
		values[path] = mask(path, value)
	}
	return values
}

func mask(path, value string) string {
	if value != "" && secretPath.MatchString(path) {
		return Hidden
	}
	return new(redact.Set).Text(value)
}

func flatten(object *unstructured.Unstructured, more ...string) map[string]string {
	values := map[string]string{}
	if object == nil {
		return values
	}
	for _, path := range append(more, "spec", "type", "data", "stringData", "binaryData", "metadata.labels", "metadata.annotations") {
		if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...); found {
			// What was decoded from JSON can be encoded again.
			text, _ := json.Marshal(value)
			walk(values, path, text)
		}
	}
	delete(values, "metadata.annotations."+corev1.LastAppliedConfigAnnotation)
	return values
}

// walk tells the items of a list apart by their names, so that one which is taken out does not shift the others.
func walk(values map[string]string, path string, text json.RawMessage) {
	var fields map[string]json.RawMessage
	var items []map[string]json.RawMessage
	switch {
	case json.Unmarshal(text, &fields) == nil:
		for key, value := range fields {
			walk(values, path+"."+key, value)
		}
	case json.Unmarshal(text, &items) == nil:
		for i, item := range items {
			name := strconv.Itoa(i)
			for _, key := range []string{"path", "name"} {
				if json.Unmarshal(item[key], &name) == nil && len(item) > 1 {
					delete(item, key)
				}
			}
			for key, value := range item {
				walk(values, fmt.Sprintf("%s[%s].%s", path, name, key), value)
			}
		}
	default:
		values[path] = string(text)
	}
}
