package machine

import (
	"context"
	"errors"
	"fmt"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// reportLocalData leaves the status as it was if the cluster does not say what is on the node.
func (p *pass) reportLocalData(ctx context.Context, node nodeView) {
	m := p.machine
	if !node.seen || m.Spec.ProviderID == "" {
		return
	}
	if data, err := node.client.LocalData(ctx, m.Name); err == nil {
		m.Status.LocalData = data
	}
}

// volumeHold says why the volumes on a deleted Machine's node keep its instance, or returns "".
func (p *pass) volumeHold(ctx context.Context, node nodeView) string {
	m := p.machine
	neverJoined := m.Spec.ProviderID == "" || errors.Is(node.err, errNoAPI)
	if neverJoined || policy.Marked(m, v1.AnnotationDiscardData) || policy.OrphanRequested(m) {
		return ""
	}
	claims, err := []string(nil), node.err
	if node.seen {
		claims, err = node.client.LocalClaims(ctx, m.Name)
	}
	if err == nil {
		m.Status.LocalData.Claims = claims
	}
	if err == nil && len(claims) == 0 || p.instanceGone(ctx, node) {
		return ""
	}
	p.again(lookEvery)
	switch {
	case len(m.Status.LocalData.Claims) > 0:
		return machinegroup.DescribeClaims(m) + "; " + machinegroup.VolumeRemedy(m)
	case !node.seen:
		// The cause is in the Cluster's status, and would change this one with every try.
		err = errors.New("the cluster cannot be seen")
	}
	return fmt.Sprintf("machine %s is held until it is known whether its node has PersistentVolumes: %v; %s deletes it with any data that it has", m.Name, err, machinegroup.DiscardCommand(m))
}

// instanceGone believes the driver only if the Node does not speak against it.
func (p *pass) instanceGone(ctx context.Context, node nodeView) bool {
	if p.machine.Status.FailureReason == v1.ReasonInstanceMissing {
		return true
	}
	if !p.believesMissing(node) {
		return false
	}
	driver, request, err := p.driver(ctx)
	if err == nil {
		_, err = driver.Get(ctx, request)
	}
	return errors.Is(err, drivers.ErrNotFound)
}
