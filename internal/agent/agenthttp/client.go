package agenthttp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"slipway.dev/slipway/internal/agent/agentapi"
)

// Client is an agentapi.Agent at the far end of a stream.
type Client struct{ transport *http.Transport }

// NewClient returns a client that dials when it is first used, and keeps the stream until Close.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{transport: &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression: true,
	}}
}

// Close closes the stream.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func post[Out any](ctx context.Context, c *Client, path string, body io.Reader) (out Out, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent/v1/"+path, body)
	if err != nil {
		return out, err
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return out, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxMessageBytes))
	if err != nil {
		return out, err
	}
	if response.StatusCode == http.StatusOK {
		return out, json.Unmarshal(text, &out)
	}
	if report := (&failure{}); json.Unmarshal(text, report) == nil && report.Message != "" {
		return out, report
	}
	if response.StatusCode == http.StatusNotFound {
		return out, fmt.Errorf("the node's agent is too old for the call %s: %w", path, errors.ErrUnsupported)
	}
	return out, fmt.Errorf("the agent answered %s", response.Status)
}

func call[Out, In any](ctx context.Context, c *Client, name string, in In) (out Out, err error) {
	text, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return post[Out](ctx, c, name, bytes.NewReader(text))
}

// Status implements agentapi.Agent.
func (c *Client) Status(ctx context.Context) (agentapi.Status, error) {
	return call[agentapi.Status](ctx, c, "status", nothing{})
}

// MissingBlobs implements agentapi.Agent.
func (c *Client) MissingBlobs(ctx context.Context, digests []string) ([]string, error) {
	return call[[]string](ctx, c, "missing-blobs", digests)
}

// PutBlob implements agentapi.Agent.
func (c *Client) PutBlob(ctx context.Context, digest string, content io.Reader) error {
	_, err := post[nothing](ctx, c, "blobs/"+url.PathEscape(digest), io.NopCloser(content))
	return err
}

// Apply implements agentapi.Agent.
func (c *Client) Apply(ctx context.Context, plan agentapi.Plan) error {
	_, err := call[nothing](ctx, c, "apply", plan)
	return err
}

// LoadImage implements agentapi.Agent.
func (c *Client) LoadImage(ctx context.Context, archive io.Reader) error {
	_, err := post[nothing](ctx, c, "images", io.NopCloser(archive))
	return err
}

// Logs implements agentapi.Agent.
func (c *Client) Logs(ctx context.Context, process string, lines int) (string, error) {
	return call[string](ctx, c, "logs", logsRequest{process, lines})
}

// Etcd implements agentapi.Agent.
func (c *Client) Etcd(ctx context.Context, r agentapi.EtcdRequest) (agentapi.EtcdStatus, error) {
	return call[agentapi.EtcdStatus](ctx, c, "etcd", r)
}
