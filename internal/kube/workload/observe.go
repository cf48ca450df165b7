package workload

import (
	"context"

	"golang.org/x/mod/semver"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/drivers"
)

// maxVersionLength leaves room for a distribution's suffix.
const maxVersionLength = 64

// Observe reports on a cluster whose nodes Slipway does not manage. It is healthy if its API server is.
// The nodes are counted if the client is allowed to list them.
func Observe(ctx context.Context, client Client) (seen drivers.Observation, err error) {
	if seen.Version, err = client.Version(ctx); err != nil {
		return drivers.Observation{Problem: describeProblem(err)}, nil
	}
	if len(seen.Version) > maxVersionLength || !semver.IsValid(seen.Version) {
		return drivers.Observation{Problem: "the server reports no Kubernetes version, so it is not a Kubernetes API server"}, nil
	}
	nodes, err := client.Nodes(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		seen.Problem = describeProblem(err)
	}
	for _, node := range nodes {
		seen.TotalNodes++
		if Ready(node) {
			seen.ReadyNodes++
		}
	}
	return seen, nil
}
