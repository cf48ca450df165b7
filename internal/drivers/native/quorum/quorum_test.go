package quorum_test

import (
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/quorum"
)

func TestABlockedStepLeavesTheTurnToOthers(t *testing.T) {
	voter := func(name string) quorum.Member { return quorum.Member{Name: name, Seat: quorum.Voter, Up: true} }
	leaver := func(name, blocked string) quorum.Member {
		return quorum.Member{Name: name, Seat: quorum.Voter, Up: true, Leave: true, Blocked: blocked}
	}
	leader := leaver("a", "relief")
	leader.Leader = true
	newcomer, learner := quorum.Member{Name: "new", Up: true}, quorum.Member{Name: "new", Seat: quorum.Learner, Up: true}
	for name, c := range map[string]struct {
		members []quorum.Member
		action  quorum.Action
		member  string
	}{
		"a join goes before blocked removals": {[]quorum.Member{leaver("a", "relief"), leaver("b", "relief"), newcomer}, quorum.AddLearner, "new"},
		"so does a promotion":                 {[]quorum.Member{leaver("a", "relief"), leaver("b", "relief"), learner}, quorum.Promote, "new"},
		"so does another removal":             {[]quorum.Member{leaver("a", "relief"), leaver("b", ""), voter("c")}, quorum.Remove, "b"},
		"a blocked leader keeps leading":      {[]quorum.Member{leader, voter("b")}, quorum.None, ""},
		"a join goes before a blocked join":   {[]quorum.Member{voter("v"), {Name: "a", Up: true, Blocked: "relief"}, newcomer}, quorum.AddLearner, "new"},
	} {
		step := quorum.Next(c.members)
		if step.Action != c.action || step.Member != c.member || step.Waits["a"] != "relief" {
			t.Errorf("%s: %+v", name, step)
		}
	}
}

func TestAJoinNamesTheMemberThatIsDown(t *testing.T) {
	step := quorum.Next([]quorum.Member{
		{Name: "a", Seat: quorum.Voter, Up: true}, {Name: "b", Seat: quorum.Voter, Up: true}, {Name: "sick", Seat: quorum.Voter}, {Name: "new", Up: true},
	})
	if !strings.Contains(step.Waits["new"], "sick is down") {
		t.Errorf("%+v", step)
	}
}
