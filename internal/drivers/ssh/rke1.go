package ssh

import (
	"context"
	_ "embed"
	"fmt"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

//go:embed rke1.sh
var rke1Script string

// CleanRKE1 removes an old RKE1 node from a Host. It refuses to change any other host.
func CleanRKE1(ctx context.Context, api *client.Client, host *v1.Host) error {
	d := New(ctx, api).(*driver)
	survey, err := d.survey(ctx, host)
	if problems := survey.Lasting(); err == nil && len(problems) > 0 {
		err = fmt.Errorf("nothing was changed, because even after a cleanup, %w", unfit(host, problems))
	}
	if err == nil {
		_, err = d.run(ctx, host, asRoot(host, rke1Script), nil)
	}
	return err
}
