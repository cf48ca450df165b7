package helm

import (
	"strings"
	"testing"
)

func TestValuesReachTheTemplatesUnchanged(t *testing.T) {
	text, err := template(t, request(t, map[string]string{
		"Chart.yaml":  "{apiVersion: v2, name: app, version: 1.0.0}",
		"values.yaml": "{removed: {user: 1000, group: 1000}, kept: {user: 1000}, list: [1]}",
		"templates/a.yaml": `apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data:
  maps: is {{ toJson .Values.removed }}{{ toJson .Values.kept }}{{ toJson .Values.list }}
  numbers: is {{ .Values.big }} {{ kindOf .Values.small }}
  texts: is {{ .Values.tag }} {{ .Values.odd | b64enc }}`,
	}, `{"removed": {"user": null}, "kept": {}, "list": [], "big": 9007199254740993, "small": 1, "tag": "1.10", "odd": "a`+"\u0085"+`b"}`))
	for _, want := range []string{`"group`, `1000}[]`, "is 9007199254740993 float64", "is 1.10 YcKFYg=="} {
		if err != nil || !strings.Contains(text, want) || strings.Count(text, "user") != 1 {
			t.Errorf("want %q; got %v:\n%s", want, err, text)
		}
	}
}
