package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) kubeconfig() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a kubeconfig for a cluster, with a certificate in your name",
		Long: "Print a kubeconfig for a cluster, with a certificate in your name and in the group " + nodeconfig.AdminGroup + ". " +
			"It expires after 24 hours, or after a year if the cluster's API listens on loopback only.",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.flags.CompleteCluster,
	}
	var request service.KubeconfigRequest
	management := cmd.Flags().Bool("management", false, "print the management cluster's kubeconfig")
	ttl := cmd.Flags().Duration("ttl", 0, "how long the certificate is valid (default 24h, a year on loopback, and 1h with --user or --group)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false,
		"print the server's own credential, which cannot be revoked; this needs a separate permission, and is audited")
	cmd.Flags().StringVar(&request.User, "user", "", "issue it for this user, who has only the permissions that the cluster gives them")
	cmd.Flags().StringSliceVar(&request.Groups, "group", nil, "issue it with these groups; "+nodeconfig.AdminGroup+" may do everything")
	for _, flag := range []string{"admin", "ttl", "user", "group"} {
		cmd.MarkFlagsMutuallyExclusive("management", flag)
	}
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("ttl") {
			request.TTL = ttl
		}
		var text []byte
		switch {
		case *management == (len(args) == 1):
			return exit.Usage(errors.New("give either a cluster's name or --management"))
		case cmd.Flags().Changed("user") && request.User == "" && request.Groups == nil:
			// Without a user and a group, the certificate is an administrator's.
			return exit.Usage(errors.New("--user cannot be empty without --group"))
		case *management:
			text, err = c.managementKubeconfig()
		default:
			text, err = c.clusterKubeconfig(cmd.Context(), args[0], request)
		}
		if err == nil {
			_, err = c.ui.Stdout.Write(text)
		}
		return err
	}
	return cmd
}

func (c commands) clusterKubeconfig(ctx context.Context, name string, request service.KubeconfigRequest) ([]byte, error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	to, cluster, err := c.flags.FindCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	given, err := to.Service().Kubeconfigs().Get(ctx, cluster, request)
	if err != nil {
		return nil, err
	}
	if given.Admin && to.Embedded {
		if err := auditLocally(cluster, given.Caller); err != nil {
			return nil, fmt.Errorf("the admin kubeconfig is not given out without an audit record: %w", err)
		}
	}
	// The notes are comments, so that the file stays valid if both outputs go to it.
	if given.Admin {
		c.ui.Tell("# This is the server's own credential. It is recorded that %s has it.", given.Caller)
	} else if given.Identity != nil {
		c.ui.Tell("# The certificate is for %s, and expires at %s.", given.Identity.User, given.Expires.Local().Format(time.DateTime))
	}
	return given.Text, nil
}

// auditLocally keeps a record beside the logs of the embedded management plane, which has no audit log and its Events expire.
func auditLocally(cluster *v1.Cluster, caller string) error {
	dir, err := home.Find()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(embedded.Plane{Home: dir}.LogDir(), "audit.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	entry := service.AuditEntry{User: caller, Action: "createKubeconfig", Namespace: cluster.Namespace, Name: cluster.Name, Detail: "admin", Status: http.StatusOK}
	return errors.Join(entry.Stamped().Append(file), file.Close())
}

func (c commands) managementKubeconfig() ([]byte, error) {
	loader, _, err := c.flags.Loader()
	if err != nil {
		return nil, err
	}
	config, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	config.CurrentContext = cmp.Or(c.flags.Context, config.CurrentContext)
	if err := errors.Join(clientcmdapi.MinifyConfig(&config), clientcmdapi.FlattenConfig(&config)); err != nil {
		return nil, err
	}
	return clientcmd.Write(config)
}
