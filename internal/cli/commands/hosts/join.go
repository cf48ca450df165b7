package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/drivers/native"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/settings"
)

const longestToken = 30 * 24 * time.Hour

func (c commands) joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "join-command CLUSTER",
		Short:   "Print a command that joins a host to a cluster, for hosts that Slipway cannot connect to",
		Example: "  slipway join-command edge --roles etcd,controlplane --address slipway.example.com:9443",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: c.flags.CompleteCluster,
	}
	limited := await.TimeoutFlag(cmd, time.Minute)
	names := cmd.Flags().StringSlice("roles", []string{"worker"}, "any of etcd, controlplane and worker")
	ttl := cmd.Flags().Duration("ttl", time.Hour, "how long the command is valid, for any number of hosts")
	address := cmd.Flags().String("address", "",
		"the host and port at which hosts reach the server; it becomes the setting join-address, and the server listens at that port")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var roles []v1.Role
		for _, name := range slices.Compact(slices.Sorted(slices.Values(*names))) {
			roles = append(roles, v1.Role(name))
			if name != "etcd" && name != "controlplane" && name != "worker" {
				return exit.Usage(fmt.Errorf("--roles: %q is not etcd, controlplane or worker", name))
			}
		}
		if *ttl <= 0 || *ttl > longestToken || len(roles) == 0 {
			return exit.Usage(fmt.Errorf("give at least one role, and a --ttl of up to %s", longestToken))
		}
		if err := settings.JoinAddress.Check(*address); err != nil {
			return exit.Usage(fmt.Errorf("--address: %w", err))
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err == nil && cluster.Spec.Engine.Driver != native.Name {
			err = fmt.Errorf("cluster %s is run by the %s engine, which takes no hosts", cluster.Name, cluster.Spec.Engine.Driver)
		}
		if err != nil {
			return err
		}
		gateway, err := c.awaitGateway(ctx, to, *address)
		if err != nil {
			return err
		}
		err = c.wait.Poll(ctx, func() (waiting string, err error) {
			if cluster, err = to.Clusters(to.Namespace).Get(ctx, args[0], metav1.GetOptions{}); err == nil && cluster.Annotations[v1.AnnotationID] == "" {
				waiting = service.NoServer
			}
			return waiting, err
		})
		if err != nil {
			return err
		}
		join, err := gateway.NewJoinCommand(ctx, to.Client, cluster, roles, time.Now().Add(*ttl))
		if err != nil {
			return err
		}
		c.ui.Tell("Run this on each host within %s. Deleting Secret %s revokes it.", ttl.String(), join.Secret)
		if join.Proxy != nil {
			c.ui.Tell("It goes through the proxy %s, and holds the password if that has one. "+
				"Hosts that reach the server directly need its address in spec.proxy.noProxy.", join.Proxy.Host)
		}
		c.ui.Say("%s", join.Line)
		return nil
	}
	return cmd
}

func (c commands) awaitGateway(ctx context.Context, to *target.Target, address string) (service.Gateway, error) {
	gateway, err := service.ReadGateway(ctx, to.Client)
	if err != nil {
		return gateway, err
	}
	switch present := gateway.Address(); {
	case address == "" && present == "":
		return gateway, exit.Usage(errors.New("the server takes no hosts yet; say with --address HOST:PORT where they reach it"))
	case address != "" && present != "" && address != present:
		return gateway, fmt.Errorf("hosts reach the server at %s, "+
			"and another address would cut off those that have joined; if you mean that, edit the setting join-address", present)
	case present == "":
		patch := fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Setting","metadata":{"name":%q},"spec":{"value":%q}}`,
			v1.GroupVersion, settings.JoinAddress.Name, address)
		options := metav1.PatchOptions{FieldManager: target.FieldManager, Force: new(true)}
		if _, err := to.Settings().Patch(ctx, settings.JoinAddress.Name, types.ApplyPatchType, patch, options); err != nil {
			return gateway, err
		}
	}
	err = c.wait.Poll(ctx, func() (string, error) {
		gateway, err = service.ReadGateway(ctx, to.Client)
		switch {
		case gateway.Problem() != "":
			return "", await.Final(fmt.Errorf("the server cannot take hosts: %s", gateway.Problem()))
		case !gateway.Ready():
			return service.NoServer, err
		}
		return "", nil
	})
	return gateway, err
}
