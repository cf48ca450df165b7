package service

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestApproveTakesOnlyThePlanThatIsHeld(t *testing.T) {
	const held = "spec: {approval: Manual}, status: {plan: {hash: abc}}"
	for _, test := range []struct {
		name, cluster, hash string
		err                 error
		approved            string
	}{
		{"its hash", held, "abc", nil, "abc"},
		{"no hash", held, "", nil, "abc"},
		{"an older plan's hash", held, "old", ErrConflict, ""},
		{"no plan", "spec: {approval: Manual}", "", ErrState, ""},
		{"a plan that needs no approval", "status: {plan: {hash: abc}}", "abc", ErrState, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			_, err := s.Clusters().Approve(t.Context(), AsCluster(c.Create("Cluster", "a", test.cluster)), test.hash)
			wantError(t, err, test.err, "")
			if got := c.Get("Cluster", "a").GetAnnotations()[v1.AnnotationApprovedPlan]; got != test.approved {
				t.Errorf("the approved plan is %q, want %q", got, test.approved)
			}
		})
	}
}
