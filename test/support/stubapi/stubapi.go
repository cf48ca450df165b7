// Package stubapi gives a table test a lifecycle.Runtime whose API server only answers GET requests from a map.
// Tests of whole controllers use package testenv and a real API server instead.
package stubapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/lifecycle"
)

// Objects maps "resource/name", such as "secrets/key", to an object or to an error's HTTP status. Anything else is not found.
type Objects map[string]any

// Runtime returns a Runtime that is not running. Its caches hold only the objects that the test has read with Fetch.
func Runtime(t *testing.T, objects Objects) *lifecycle.Runtime {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch answer := objects[path.Base(path.Dir(r.URL.Path))+"/"+path.Base(r.URL.Path)].(type) {
		case nil:
			w.WriteHeader(http.StatusNotFound)
		case int:
			w.WriteHeader(answer)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer)
		}
	}))
	t.Cleanup(server.Close)
	api, err := client.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	runtime, err := lifecycle.New(api, "")
	if err != nil {
		t.Fatal(err)
	}
	return runtime
}
