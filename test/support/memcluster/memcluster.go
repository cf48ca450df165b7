// Package memcluster is a management cluster in memory, with no controllers, for tests of what a client decides to write.
// It adds to memapi dry runs, a record of the writes, and a stand-in for server-side apply that creates or merges and tracks no field managers.
package memcluster

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/memapi"
)

// Namespace holds all namespaced objects.
const Namespace = "test"

// Cluster is a management cluster.
type Cluster struct {
	// Client's writes are recorded. Those of Create and Patch are not.
	Client *client.Client

	t      *testing.T
	api    *memapi.Server
	direct *client.Client
	mu     sync.Mutex
	writes []string
}

// New returns an empty Cluster.
func New(t *testing.T) *Cluster {
	c := &Cluster{t: t, api: memapi.New()}
	config := c.api.Config()
	var err error
	c.direct, err = client.New(config)
	c.Must(err)
	config.Transport = c
	c.Client, err = client.New(config)
	c.Must(err)
	return c
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// RoundTrip implements http.RoundTripper.
func (c *Cluster) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return c.api.RoundTrip(r)
	}
	api := c.api
	dryRun := r.URL.Query().Has("dryRun")
	if dryRun {
		api = api.Clone()
	}
	response, err := write(api, r)
	if err == nil && response.StatusCode == http.StatusOK && !dryRun {
		_, object, _ := strings.Cut(r.URL.Path, "/v1/")
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writes = append(c.writes, r.Method+" "+strings.TrimPrefix(object, "namespaces/"+Namespace+"/"))
	}
	return response, err
}

func write(api *memapi.Server, r *http.Request) (*http.Response, error) {
	if r.Header.Get("Content-Type") != string(types.ApplyPatchType) {
		return api.RoundTrip(r)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Set("Content-Type", string(types.MergePatchType))
	r.Body = io.NopCloser(bytes.NewReader(body))
	response, err := api.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusNotFound {
		return response, err
	}
	r.Method = http.MethodPost
	r.Body = io.NopCloser(bytes.NewReader(body))
	return api.RoundTrip(r)
}

// WantWrites fails the test unless Client has made exactly these writes, as in "PATCH clusters/a, DELETE machines/m".
func (c *Cluster) WantWrites(want string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := strings.Join(c.writes, ", "); got != want {
		c.t.Errorf("the writes are %q, want %q", got, want)
	}
}

// Object returns an object that is not stored. fields is YAML.
func (c *Cluster) Object(kind, name, fields string) *unstructured.Unstructured {
	c.t.Helper()
	object := &unstructured.Unstructured{}
	text, err := yaml.YAMLToJSON([]byte("{" + fields + "}"))
	c.Must(err)
	c.Must(utiljson.Unmarshal(text, &object.Object))
	object.SetGroupVersionKind(v1.GroupVersion.WithKind(kind))
	object.SetName(name)
	object.SetNamespace(Namespace)
	switch kind {
	case "Secret", "ConfigMap":
		object.SetAPIVersion("v1")
	case "Setting", "Driver":
		object.SetNamespace("")
	}
	return object
}

func (c *Cluster) resource(object *unstructured.Unstructured) dynamic.ResourceInterface {
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return c.direct.Dynamic.Resource(plural).Namespace(object.GetNamespace())
}

// Create stores an object with its status. If an owner is given, it becomes the object's controller.
func (c *Cluster) Create(kind, name, fields string, owner ...*unstructured.Unstructured) *unstructured.Unstructured {
	c.t.Helper()
	object := c.Object(kind, name, fields)
	for _, controller := range owner {
		object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(controller, controller.GroupVersionKind())})
	}
	_, err := c.resource(object).Create(c.t.Context(), object, metav1.CreateOptions{})
	c.Must(err)
	return c.Patch(kind, name, fields)
}

// Patch edits an object and its status, as someone else would.
func (c *Cluster) Patch(kind, name, fields string) *unstructured.Unstructured {
	c.t.Helper()
	object := c.Object(kind, name, fields)
	patch, err := object.MarshalJSON()
	c.Must(err)
	stored, err := c.resource(object).Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil && object.Object["status"] != nil {
		stored, err = c.resource(object).Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	c.Must(err)
	return stored
}

// Delete deletes an object, as someone else would.
func (c *Cluster) Delete(kind, name string) {
	c.t.Helper()
	c.Must(c.resource(c.Object(kind, name, "")).Delete(c.t.Context(), name, metav1.DeleteOptions{}))
}

// Get reads an object.
func (c *Cluster) Get(kind, name string) *unstructured.Unstructured {
	c.t.Helper()
	stored, err := c.resource(c.Object(kind, name, "")).Get(c.t.Context(), name, metav1.GetOptions{})
	c.Must(err)
	return stored
}
