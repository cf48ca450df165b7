package workload

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/drivers"
)

// Observe reports on a cluster whose nodes are someone else's to keep well: it
// is healthy if its API server is. The nodes are counted if the client may list them.
func Observe(ctx context.Context, client Client) (seen drivers.Observation, err error) {
	if seen.Version, err = client.Version(ctx); err != nil {
		seen.Problem = err.Error()
		return seen, nil //nolint:nilerr // The failure is the observation.
	}
	nodes, err := client.Nodes(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		seen.Problem = err.Error()
	}
	for _, node := range nodes {
		if seen.TotalNodes++; Ready(node) {
			seen.ReadyNodes++
		}
	}
	return seen, nil
}
