// Package memapi is a Kubernetes API server in memory, behind an http.RoundTripper. It opens no socket,
// so controllers that use it can run inside a testing/synctest bubble, where waiting takes no time.
//
// It serves Slipway's resources, Secrets, ConfigMaps, Namespaces and Events as JSON. It has resource versions, watches,
// selectors, merge patches, the status subresource, the CRDs' defaults, finalizers and garbage collection.
// It has no validation, admission, authorization or server-side apply.
package memapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Server holds the objects.
type Server struct {
	mu       sync.Mutex
	objects  map[key]*object
	version  int
	watchers map[*watcher]bool
}

// key names an object. In a request, the namespace and the name may be empty.
type key struct{ resource, namespace, name string }

// New returns a Server with no objects.
func New() *Server {
	return &Server{objects: map[key]*object{}, watchers: map[*watcher]bool{}}
}

// Clone returns a Server that starts with the same objects.
func (s *Server) Clone() *Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Server{objects: maps.Clone(s.objects), version: s.version, watchers: map[*watcher]bool{}}
}

// Config returns the configuration of a client. Its host is never resolved or dialled.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://memory.invalid", Transport: s, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
}

// request is a parsed HTTP request.
type request struct {
	*http.Request
	key
	kind        kind
	subresource string
	body        []byte
}

func parse(r *http.Request) (request, error) {
	parsed := request{Request: r}
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	if len(parts) > 2 && parts[0] == "namespaces" {
		parsed.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	parsed.resource, parsed.name, parsed.subresource = parts[0], parts[1], parts[2]

	var bodyErr error
	if r.Body != nil {
		parsed.body, bodyErr = io.ReadAll(r.Body)
		bodyErr = errors.Join(bodyErr, r.Body.Close())
	}
	all, err := kinds()
	if err := errors.Join(bodyErr, err); err != nil {
		return parsed, err
	}
	kind, served := all[parsed.resource]
	if !served || parsed.subresource != "" && parsed.subresource != "status" {
		return parsed, errors.New("the API server in memory does not serve " + r.URL.Path)
	}
	parsed.kind = kind
	return parsed, r.Context().Err()
}

func (r request) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.kind.Group, Resource: r.resource}
}

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := s.answer(r)
	code := http.StatusOK
	if refusal, refused := errors.AsType[*apierrors.StatusError](err); refused {
		status := refusal.Status()
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		code = int(status.Code)
		body, err = asBody(json.Marshal(status))
	}
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: code, Body: body, Request: r, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}, nil
}

func asBody(text []byte, err error) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(text)), err
}

func (s *Server) answer(r *http.Request) (io.ReadCloser, error) {
	document, err := discovery(r.URL.Path)
	if document != nil || err != nil {
		return asBody(document, err)
	}
	parsed, err := parse(r)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.URL.Query().Get("watch") == "true" {
		return s.watch(parsed)
	}
	return asBody(s.serve(parsed))
}

func (s *Server) serve(r request) ([]byte, error) {
	switch {
	case r.Method == http.MethodGet && r.name == "":
		return s.list(r)
	case r.Method == http.MethodPost:
		return s.create(r)
	}
	stored := s.objects[r.key]
	if stored == nil {
		return nil, apierrors.NewNotFound(r.groupResource(), r.name)
	}
	switch r.Method {
	case http.MethodPut:
		return s.update(r, stored, r.body)
	case http.MethodPatch:
		return s.patch(r, stored)
	case http.MethodDelete:
		return s.delete(r, stored)
	}
	return stored.text, nil
}
