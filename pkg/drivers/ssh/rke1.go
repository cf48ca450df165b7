package ssh

import (
	"context"
	_ "embed"

	"slipway.dev/slipway/internal/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

//go:embed rke1.sh
var rke1Script string

// CleanRKE1 empties a Host of the RKE1 node that it was. It refuses any other server.
func CleanRKE1(ctx context.Context, api *client.Client, host *v1.Host) error {
	_, err := New(ctx, api).(*driver).run(ctx, host, asRoot(host, rke1Script), nil)
	return err
}
