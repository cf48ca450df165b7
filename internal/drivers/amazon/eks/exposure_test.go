package eks_test

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/pkg/drivers"
)

func TestANewClustersAPIIsPublicOnlyWhereItsSpecSays(t *testing.T) {
	for config, want := range map[string]string{
		"":                                      "false true []",
		", publicAccessCIDRs: [203.0.113.0/24]": "true true [203.0.113.0/24]",
		", publicAccess: true":                  "true true []",
	} {
		t.Run(config, func(t *testing.T) {
			s := newSite(t)
			s.apply("v1.34.3", base+config)
			vpc := s.cloud.Cluster("shop").VPC
			s.want("public, private and ranges", fmt.Sprint(*vpc.Public, *vpc.Private, vpc.CIDRs), want)
		})
	}
}

func TestAnExistingClusterKeepsItsPublicAPI(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base+", publicAccess: true, privateAccess: false")
	s.want("changes", s.changes(func() {
		s.apply("v1.34.3", base)
		s.apply("v1.34.3", base+", privateAccess: false")
		s.must(s.finish(drivers.Engine.Maintain))
	}), "")
}

func TestASpecThatLeavesNoWayToTheAPIIsRefused(t *testing.T) {
	s := newSite(t)
	s.want("before the creation", s.changes(func() {
		s.wantError(s.try("v1.34.3", base+", privateAccess: false"), true, "nothing could reach the API")
	}), "")
	s.apply("v1.34.3", base)
	s.wantError(s.try("v1.34.3", base+", privateAccess: false"), true, "nothing could reach the API")
	s.wantError(s.try("v1.34.3", base+", publicAccessCIDRs: [203.0.113.0/24]"), true, "set config.publicAccess: true")
	s.apply("v1.34.3", base+", publicAccess: true, publicAccessCIDRs: [203.0.113.0/24]")
}

// updateUntil takes steps towards a spec, and stops half-way.
func (s *site) updateUntil(ready func() bool, pools ...string) {
	s.request.Config = configuration(s.T, "v1.34.3", base, pools...)
	for !ready() {
		s.must(s.step(drivers.Engine.Update))
		if s.last.Progress.Done() {
			s.Fatal("the spec was applied too early")
		}
	}
}

func TestARenamedPoolsOldNodeGroupStaysUntilTheNewOneIsActive(t *testing.T) {
	s := newSite(t)
	autoscaled := "{name: web, replicas: 0, autoscale: {min: 0, max: 9}, config: {" + nodeRole + "}}"
	s.apply("v1.34.3", base, autoscaled)
	old := s.groups()[0]
	old.Scaling.Desired = 7
	renamed := strings.Replace(autoscaled, "web", "app", 1)

	s.cloud.FailNext("CreateNodegroup", "NodeCreationFailure")
	s.wantError(s.try("v1.34.3", base, renamed), true, "NodeCreationFailure")
	s.updateUntil(func() bool { return s.groups()[0].Status == "CREATING" }, renamed)
	s.groups()[0].Settles = "DEGRADED"
	s.wantError(s.finish(drivers.Engine.Update), false, "is degraded")
	s.want("the old node group", old.Status, "ACTIVE")

	s.groups()[0].Status = "ACTIVE"
	s.want("once it is active", s.changes(func() { s.apply("v1.34.3", base, renamed) }), "DeleteNodegroup")
	s.want("its size", fmt.Sprint(s.groups()[0].Scaling), "{0 7 9}")
}

func TestAPoolShrinksOnlyAfterAnotherHasGrown(t *testing.T) {
	s := newSite(t)
	sized := func(a, b int) []string {
		const pool = "{name: %s, replicas: %d, config: {" + nodeRole + "}}"
		return []string{fmt.Sprintf(pool, "a", a), fmt.Sprintf(pool, "b", b)}
	}
	s.apply("v1.34.3", base, sized(5, 1)...)
	s.updateUntil(func() bool { return s.groups()[1].Scaling.Desired == 5 }, sized(1, 5)...)
	s.groups()[1].Status = "DEGRADED"
	s.wantError(s.finish(drivers.Engine.Update), false, "is degraded")
	s.want("the pool that shrinks", fmt.Sprint(s.groups()[0].Scaling.Desired), "5")
	s.groups()[1].Status = "ACTIVE"
	s.apply("v1.34.3", base, sized(2, 5)...)
	// A node group that this change has not grown holds no other.
	s.groups()[1].Status = "DEGRADED"
	s.apply("v1.34.3", base, sized(1, 5)...)
}
