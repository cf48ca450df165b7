package serve

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/internal/server/api"
)

// apiFlags adds the flags of the REST API, and returns a function that opens its port. That function returns nil if the API is off.
func apiFlags(cmd *cobra.Command) func() (*server.API, error) {
	var o api.Options
	flags := cmd.Flags()
	listen := flags.String("api-listen", "", "where the REST API and the web UI are served, with TLS, as in :9443; off if left out")
	public := flags.String("api-url", "", "the URL at which people reach them, as in https://slipway.example.com")
	flags.StringSliceVar(&o.Hosts, "api-host", nil, "another name that they answer to; may be repeated")
	flags.StringVar(&o.CertFile, "api-tls-cert-file", "",
		"their certificate, read again when it changes (default one signed by the CA in the Secret "+api.KeysSecret+")")
	flags.StringVar(&o.KeyFile, "api-tls-key-file", "", "its key")
	audit := flags.String("api-audit-log-file", "", "a file to add a line of JSON to for each change, login and kubeconfig (default the log)")
	flags.StringVar(&o.OIDC.Issuer, "oidc-issuer", "", "the URL of the OpenID Connect provider that people log in at")
	flags.StringVar(&o.OIDC.ClientID, "oidc-client-id", "", "Slipway's client ID there")
	flags.StringVar(&o.OIDC.ClientSecretFile, "oidc-client-secret-file", "", "a file with the client's secret")
	flags.StringVar(&o.OIDC.CAFile, "oidc-ca-file", "", "a PEM file of certificate authorities (CAs) to trust for the provider, in addition to the system's")
	flags.StringVar(&o.OIDC.UsernameClaim, "oidc-username-claim", "email", "the claim that names a user")
	flags.StringVar(&o.OIDC.GroupsClaim, "oidc-groups-claim", "groups", "the claim that lists their groups")
	flags.StringVar(&o.OIDC.Prefix, "oidc-prefix", "oidc:", "what those names start with in RBAC")
	flags.StringSliceVar(&o.OIDC.Scopes, "oidc-scope", nil, "a scope to request in addition to openid, email and profile; may be repeated")
	cmd.MarkFlagsRequiredTogether("api-tls-cert-file", "api-tls-key-file")
	return func() (_ *server.API, err error) {
		if *listen == "" && (*public != "" || o.OIDC.Issuer != "" || o.CertFile != "") {
			return nil, exit.Usage(errors.New("the API is off without --api-listen"))
		} else if *listen == "" {
			return nil, nil
		}
		if *public != "" {
			if o.URL, err = url.Parse(strings.TrimRight(*public, "/")); err != nil || o.URL.Host == "" || o.URL.String() != "https://"+o.URL.Host {
				return nil, exit.Usage(errors.New("--api-url takes https:// and a host, with no path"))
			}
		}
		if *audit != "" {
			if o.Audit, err = os.OpenFile(*audit, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
				return nil, exit.Usage(fmt.Errorf("--api-audit-log-file: %w", err))
			}
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return nil, fmt.Errorf("--api-listen: %w", err)
		}
		return &server.API{Listener: listener, Options: o}, nil
	}
}
