package resources

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
)

// remote is a Slipway server's API.
type remote struct{ url, caFile, tokenFile string }

func remoteFlags(cmd *cobra.Command) *remote {
	r := &remote{}
	cmd.Flags().StringVar(&r.url, "api-url", "", "the URL of Slipway's API, in place of a kubeconfig (default $SLIPWAY_API_URL)")
	cmd.Flags().StringVar(&r.caFile, "api-ca-file", "", "a PEM file of certificate authorities (CAs) to trust for it, in addition to the system's")
	cmd.Flags().StringVar(&r.tokenFile, "api-token-file", "", "a file with the bearer token for it (default $SLIPWAY_API_TOKEN)")
	return r
}

// named reports whether the API is to be used. Flags take precedence over the environment.
func (r *remote) named(flags *target.Flags) bool {
	return r.url != "" || os.Getenv("SLIPWAY_API_URL") != "" && flags.Kubeconfig == "" && flags.Context == ""
}

func (r *remote) client() (*http.Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if r.caFile != "" {
		text, err := console.ReadValue(r.caFile)
		if err != nil {
			return nil, err
		}
		system, _ := x509.SystemCertPool()
		transport.TLSClientConfig = &tls.Config{RootCAs: cmp.Or(system, x509.NewCertPool())}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(text)) {
			return nil, exit.Usage(fmt.Errorf("%s: it holds no PEM certificate", r.caFile))
		}
	}
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}, nil
}

func (r *remote) request(ctx context.Context, body []byte, path ...string) (*http.Request, error) {
	server, err := url.Parse(cmp.Or(r.url, os.Getenv("SLIPWAY_API_URL")))
	if err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil {
		return nil, exit.Usage(errors.New("--api-url takes a URL such as https://slipway.example.com"))
	}
	token := strings.TrimSpace(os.Getenv("SLIPWAY_API_TOKEN"))
	if r.tokenFile != "" {
		if token, err = console.ReadValue(r.tokenFile); err != nil {
			return nil, err
		}
	}
	if token == "" {
		return nil, exit.Usage(errors.New("--api-url needs a token, in SLIPWAY_API_TOKEN or --api-token-file"))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.JoinPath(path...).String(), bytes.NewReader(body))
	if err == nil {
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	}
	return request, err
}

// planRemotely sends the files as they are, since only the server knows its drivers.
func (c commands) planRemotely(ctx context.Context, names []string, manager string, r *remote) (plan service.Plan, err error) {
	ask := wire.PlanRequest{FieldManager: manager}
	if err := c.files.Each(names, func(name string, text []byte) error {
		ask.Files = append(ask.Files, wire.File{Name: name, Content: string(text)})
		return nil
	}); err != nil {
		return plan, err
	}
	body, _ := json.Marshal(ask)
	request, err := r.request(ctx, body, "v1", "namespaces", url.PathEscape(cmp.Or(c.flags.Namespace, "default")), "plan")
	if err != nil {
		return plan, err
	}
	client, err := r.client()
	if err != nil {
		return plan, err
	}
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return plan, err
	}
	defer func() { _ = response.Body.Close() }()
	answer := json.NewDecoder(io.LimitReader(response.Body, 256<<20))
	var failure wire.Failure
	switch {
	case response.StatusCode == http.StatusOK:
		if answer.Decode(&plan) == nil && plan.Changes != nil {
			return plan, nil
		}
	case answer.Decode(&failure) != nil || failure.Error.Message == "":
	case failure.Error.Reason == wire.Invalid:
		return plan, exit.Usage(errors.New(failure.Error.Message))
	default:
		return plan, errors.New(failure.Error.Message)
	}
	return plan, fmt.Errorf("%s answers %s, and not as Slipway's API does", request.URL.Host, response.Status)
}
