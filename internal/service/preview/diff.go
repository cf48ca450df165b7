package preview

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/security/redact"
)

// Hidden stands for a value that may be secret.
const Hidden = "(hidden)"

// Field is one value that changes. From is empty for one that is added, and To for one that is removed.
type Field struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// dataPath matches the data of a Secret or a ConfigMap.
var dataPath = regexp.MustCompile(`^(data|stringData|binaryData)(\.|$)`)

// secretPath matches the other fields whose values are not shown.
var secretPath = regexp.MustCompile(`(?i)\.env\[[^]]*(password|passwd|token|secret|key)[^]]*\]\.value$` +
	`|^spec\.addons\[.*\]\.manifest$` +
	`|(password|passwd|token|secret[-_]?(access[-_]?)?key|client[-_]?secret|api[-_]?key|private[-_]?key)$`)

// Diff compares the user-written fields of two versions of a resource. The first may be nil. Values are JSON.
func Diff(before, after *unstructured.Unstructured) []Field {
	return compareValues(flatten(before), flatten(after), mask)
}

func compareValues(was, now map[string]string, mask func(path, value string) string) (fields []Field) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))))) {
		if was[path] != now[path] {
			fields = append(fields, Field{Path: path, From: mask(path, was[path]), To: mask(path, now[path])})
		}
	}
	return fields
}

func mask(path, value string) string {
	if value != "" && (dataPath.MatchString(path) || secretPath.MatchString(path)) {
		return Hidden
	}
	return new(redact.Set).Text(value)
}

func flatten(object *unstructured.Unstructured) map[string]string {
	values := map[string]string{}
	if object == nil {
		return values
	}
	for _, path := range []string{"spec", "type", "data", "stringData", "binaryData", "metadata.labels", "metadata.annotations"} {
		if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...); found {
			// What was decoded from JSON can be encoded again.
			text, _ := json.Marshal(value)
			flattenInto(values, path, text)
		}
	}
	delete(values, "metadata.annotations."+corev1.LastAppliedConfigAnnotation)
	return values
}
