// A complete engine plugin, for the pretend provider in ./provider. docs/writing-drivers.md walks through it.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/plugin"
)

// version is set by the linker.
var version = "1.0.0"

func main() { plugin.Serve(plugin.Drivers{Engine: engine{}}) }

const schema = `{
  "type": "object",
  "additionalProperties": false,
  "required": ["token"],
  "properties": {
    "nodes": {"type": "integer", "minimum": 1, "maximum": 100, "default": 1, "description": "How many nodes the cluster has."},
    "token": {"type": "string", "writeOnly": true, "description": "The provider's API token."}
  }
}`

// cluster is the provider's resource.
type cluster struct {
	Version string `json:"version"`
	Nodes   int    `json:"nodes"`
	// The provider sets these.
	Ready      bool   `json:"ready,omitempty"`
	Endpoint   string `json:"endpoint,omitempty"`
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// engine remembers nothing: its process can exit between any two calls.
type engine struct{}

func (engine) Info() drivers.Info {
	return drivers.Info{
		Name: "example", Version: version, Description: "Clusters at a pretend provider.",
		ConfigSchema: json.RawMessage(schema), NeedsCredential: true,
		// The provider has no use for registries, component flags and the like, so Slipway refuses a spec that sets them.
		Features: []drivers.Feature{drivers.FeatureNone},
	}
}

// ask names the cluster by namespace and ID, so that a repeated Create finds the first, and no tenant finds another's.
func ask(ctx context.Context, r drivers.Request, method string, want *cluster) (found cluster, err error) {
	endpoint := drivers.CallOf(ctx).Endpoint
	if endpoint == "" {
		return found, errors.New("the Driver needs spec.endpoint")
	}
	body, err := json.Marshal(want)
	if err != nil {
		return found, err
	}
	address := endpoint + "/clusters/" + url.PathEscape(r.Cluster.Namespace+"."+r.Cluster.ID)
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return found, err
	}
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(r.Credential["token"])))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return found, err
	}
	defer func() { _ = response.Body.Close() }()
	// The kind of an error decides what the server does next.
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&found)
		return found, err
	case http.StatusNotFound:
		return found, drivers.ErrNotFound
	case http.StatusTooManyRequests:
		return found, drivers.RetryAfter(5*time.Second, errors.New("the provider is throttling"))
	case http.StatusUnauthorized:
		return found, errors.New("the provider refuses the token in credentialSecret")
	}
	return found, fmt.Errorf("the provider answers %s", response.Status)
}

func (e engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

// Update reads the cluster, starts what is missing, and reports what it waits for.
func (engine) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	config := struct {
		Nodes int `json:"nodes"`
	}{Nodes: 1}
	if err := drivers.DecodeConfig(r.Config.DriverConfig, &config); err != nil {
		return drivers.Result{}, err
	}
	found, err := ask(ctx, r, http.MethodGet, nil)
	switch missing := errors.Is(err, drivers.ErrNotFound); {
	case missing && r.Initialized:
		return drivers.Result{}, errors.New("the cluster is gone from the provider, and an empty one is not made in its place")
	case missing, err == nil && (found.Version != r.Config.Version || found.Nodes != config.Nodes):
		drivers.Log(ctx).Infof("Asking for %d nodes of %s", config.Nodes, r.Config.Version)
		found, err = ask(ctx, r, http.MethodPut, &cluster{Version: r.Config.Version, Nodes: config.Nodes})
	}
	if err != nil {
		return drivers.Result{}, err
	}
	if !found.Ready {
		return drivers.Result{Progress: drivers.Wait(500*time.Millisecond, "the provider to build the cluster")}, nil
	}
	return drivers.Result{Initialized: true, Access: &drivers.Access{Endpoint: found.Endpoint, Kubeconfig: []byte(found.Kubeconfig)}}, nil
}

// Remove is done only once the provider confirms that nothing is left.
func (engine) Remove(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	_, err := ask(ctx, r, http.MethodDelete, nil)
	if errors.Is(err, drivers.ErrNotFound) {
		return drivers.Result{}, nil
	}
	return drivers.Result{Progress: drivers.Wait(500*time.Millisecond, "the provider to delete the cluster")}, err
}

func (engine) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	found, err := ask(ctx, r, http.MethodGet, nil)
	seen := drivers.Observation{Version: found.Version, ReadyNodes: found.Nodes, TotalNodes: found.Nodes}
	if !found.Ready {
		seen.ReadyNodes, seen.Problem = 0, "the provider is working on it"
	}
	return seen, err
}

// Maintain would renew credentials that expire. This provider's do not.
func (engine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}
