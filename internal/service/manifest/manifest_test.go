package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func TestNoClusterIsDroppedWhenManyNameADriverOfTheSameFiles(t *testing.T) {
	all := []string{"{apiVersion: slipway.dev/v1, kind: Driver, metadata: {name: acme}, spec: {url: 'file:///acme', sha256: " + strings.Repeat("a", 64) + "}}"}
	for i := range 30 {
		all = append(all, fmt.Sprintf("{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: c%d}, spec: {engine: {driver: acme}}}", i))
	}
	for form, text := range map[string]string{
		"documents":          strings.Join(all, "\n---\n"),
		"a List on one line": "{apiVersion: v1, kind: List, items: [" + strings.Join(all, ", ") + "]}",
	} {
		reader := manifest.Reader{Drivers: builtin.Catalog(), Namespace: "default"}
		reader.Read("file", strings.NewReader(text))
		if documents, err := reader.Result(); err != nil || len(documents) != len(all) {
			t.Errorf("as %s: %d of %d resources, and the error %v", form, len(documents), len(all), err)
		}
	}
}
