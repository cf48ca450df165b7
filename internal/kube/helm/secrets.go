package helm

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/redact"
)

// secrets collects the values of the Secrets that a chart has rendered or looked up. It is safe for concurrent use.
type secrets struct {
	mu     sync.Mutex
	values []string
	set    redact.Set
}

func (s *secrets) add(objects []*unstructured.Unstructured) {
	values := workload.SecretValues(slices.DeleteFunc(slices.Clone(objects), func(object *unstructured.Unstructured) bool {
		return object.Object["type"] == "helm.sh/release.v1"
	}))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = append(s.values, values...)
	s.set.Add(values...)
}

func (s *secrets) all() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(s.values)))
}

func (s *secrets) mask(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.set.Whole(text)
}

// secretsReader is a transport that adds the Secrets which are read through it, since a template may copy their values anywhere.
type secretsReader struct {
	next    http.RoundTripper
	secrets *secrets
}

func (r secretsReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	// A lookup has no query, unlike a watch or a search for revisions.
	isLookup := request.Method == http.MethodGet && request.URL.RawQuery == "" && strings.Contains(request.URL.Path, "/secrets")
	if err != nil || !isLookup {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	// What is no object, such as an error in plain text, holds no Secret.
	decoded, _, _ := unstructured.UnstructuredJSONScheme.Decode(body, nil, nil)
	switch decoded := decoded.(type) {
	case *unstructured.Unstructured:
		r.secrets.add([]*unstructured.Unstructured{decoded})
	case *unstructured.UnstructuredList:
		for i := range decoded.Items {
			r.secrets.add([]*unstructured.Unstructured{&decoded.Items[i]})
		}
	}
	return response, nil
}
