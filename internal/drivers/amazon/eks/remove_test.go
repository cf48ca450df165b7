package eks_test

import (
	"strings"
	"testing"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/awsfake"
)

func TestAClusterThatHasLostItsTagsIsLeftWithAWarning(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base, web)
	s.cloud.Edit(func() { s.cloud.Cluster("shop").Tags = nil })
	s.want("removal", s.changes(func() { s.must(s.finish(drivers.Engine.Remove)) }), "")
	s.want("warnings", strings.Join(s.last.Warnings, "; "), "the EKS cluster shop lacks this Cluster's tags, and is not deleted")
}

func TestTheControlPlaneStaysUntilEveryNodeGroupIsDeleted(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base, web)
	s.want("refusals", s.changes(func() {
		for _, action := range []string{"ListNodegroups", "ListFargateProfiles", "DeleteNodegroup"} {
			s.cloud.Refuse(action, awsfake.Fault{Status: 403, Code: "AccessDeniedException"})
			s.wantError(s.finish(drivers.Engine.Remove), false, action)
		}
	}), "")
	s.cloud.Edit(func() { s.groups()[0].Status = "DELETE_FAILED" })
	s.want("a failed deletion", s.changes(func() {
		s.wantError(s.finish(drivers.Engine.Remove), false, "EKS could not delete node group")
	}), "DeleteNodegroup")
	s.want("removal", s.changes(func() { s.must(s.finish(drivers.Engine.Remove)) }), "DeleteCluster")
}

func TestRemovalDeletesTheClusterThatWasCreatedWhateverTheSpecNames(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base)
	s.cloud.AddCluster(&awsfake.Cluster{Name: "other", Version: "1.34"})
	s.request.Config = configuration(t, "v1.34.3", base+", name: other")
	s.must(s.finish(drivers.Engine.Remove))
	if created, other := s.cloud.Cluster("shop"), s.cloud.Cluster("other"); created != nil || other == nil {
		t.Errorf("the created cluster is %+v, and the other is %+v", created, other)
	}
}
