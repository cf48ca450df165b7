package manifest_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func FuzzRead(f *testing.F) {
	examples, _ := filepath.Glob("../../../examples/*.yaml")
	for _, example := range examples {
		text, _ := os.ReadFile(example)
		f.Add(text)
	}
	registry := builtin.Catalog()
	f.Fuzz(func(t *testing.T, text []byte) {
		reader := manifest.Reader{Drivers: registry, Namespace: "default"}
		reader.Read("file", bytes.NewReader(text))
		if documents, err := reader.Result(); (err == nil) == (len(documents) == 0) {
			t.Errorf("%d documents and the error %v", len(documents), err)
		}
	})
}
