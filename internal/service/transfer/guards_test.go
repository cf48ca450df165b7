package transfer_test

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAProtectedClusterThatNeedsApprovalMovesWithItsGuards(t *testing.T) {
	p := newPlanes(t)
	p.here.Patch("Cluster", "a", "spec: {approval: Manual}")
	p.here.Await("a", v1.ClusterReady, "")
	p.here.Must(p.mover().Move(t.Context(), p.here.Namespace, "a"))
	p.wantManaged(p.there)
	if guards := p.there.Cluster("a").Status.AppliedGuards; guards == nil || !guards.DeletionProtection {
		t.Errorf("the guards are %+v", guards)
	}
}
