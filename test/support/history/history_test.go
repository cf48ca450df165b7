package history

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
)

func kindOf(fault Fault) int {
	return slices.IndexFunc(Kinds, func(kind Kind) bool { return slices.Contains(kind.Variants, fault.Variant) })
}

func TestConsecutiveSeedsCoverEveryPairInEveryActivity(t *testing.T) {
	const first = 1234
	pairs, combinations := sets.New[[2]int](), sets.New[[3]int]()
	for i := range Pairs * len(activityFamilies) {
		h := Generate(first + i)
		family := slices.IndexFunc(activityFamilies, func(family []Activity) bool { return slices.Contains(family, h.Activity) })
		combinations.Insert([3]int{kindOf(h.Faults[0]), kindOf(h.Faults[1]), family})
		if i < Pairs {
			pairs.Insert([2]int{kindOf(h.Faults[0]), kindOf(h.Faults[1])})
		}
		if !reflect.DeepEqual(h, Generate(first+i)) {
			t.Errorf("seed %d gives two different histories", first+i)
		}
	}
	if pairs.Len() != Pairs || combinations.Len() != Pairs*len(activityFamilies) {
		t.Errorf("the seeds cover %d pairs and %d combinations with an activity", pairs.Len(), combinations.Len())
	}
}

func TestHarmToEtcdIsNoticed(t *testing.T) {
	healthy := etcdState{quorum: true, voters: 3, foundings: 1, holdsData: true}
	down := etcdState{voters: 3, foundings: 1, holdsData: true}
	single := etcdState{quorum: true, voters: 1, foundings: 1, holdsData: true}
	refounded := etcdState{quorum: true, voters: 1, foundings: 2}
	leaderless := etcdState{quorum: true, voters: 2, foundings: 1, harms: 1}
	for name, test := range map[string]struct {
		safety        safety
		call          call
		before, after etcdState
		want          string
	}{
		"a call that changes nothing":              {before: healthy, after: healthy},
		"a call that costs the quorum":             {before: healthy, after: down, want: "lost its quorum"},
		"a fault that the engine cannot know of":   {safety: safety{surveyIsStale: true}, before: healthy, after: down},
		"a bad flag on the only member":            {call: call{crashesEtcd: true}, before: single, after: down},
		"a bad flag on a second member of three":   {call: call{crashesEtcd: true}, before: healthy, after: down, want: "lost its quorum"},
		"the removal of the leader":                {before: healthy, after: leaderless, want: "lost its leader"},
		"a second founding":                        {safety: safety{restoreRequested: true}, before: down, after: refounded, want: "founded again"},
		"a restore that was asked for":             {safety: safety{restoreRequested: true}, call: call{restores: true}, before: down, after: refounded},
		"a restore that nobody asked for":          {call: call{restores: true}, before: down, after: down, want: "nobody had asked"},
		"the deletion of a voter without a quorum": {call: call{destroys: true}, before: down, after: down, want: "had the data"},
	} {
		test.safety.judge(test.call, test.before, test.after)
		harms := test.safety.harms
		if (test.want == "") != (len(harms) == 0) || len(harms) > 0 && !strings.Contains(harms[0].Error(), test.want) {
			t.Errorf("%s: the harms are %v, want %q", name, harms, test.want)
		}
	}
}

func TestOnlyARotationMayBringAnotherCA(t *testing.T) {
	withNewCA := func() *agentapi.NodeConfig {
		ca, err := pki.NewAuthority("ca", time.Now())
		if err != nil {
			t.Fatal(err)
		}
		return &agentapi.NodeConfig{Files: []agentapi.File{{Path: "/pki/ca.crt", Content: []byte(ca.Cert)}}}
	}
	for rotating, allowed := range map[bool]int{false: 0, true: 1} {
		s := newSafety(&simulation.Cluster{Machines: map[string]*simulation.Machine{"m": {NodeConfig: withNewCA()}}}, rotating)
		for range allowed + 1 {
			if len(s.harms) > 0 {
				t.Errorf("rotating %t: %v", rotating, s.harms)
			}
			s.checkAuthorities(withNewCA())
		}
		if len(s.harms) != 1 {
			t.Errorf("rotating %t: one CA too many gives the harms %v", rotating, s.harms)
		}
	}
}
