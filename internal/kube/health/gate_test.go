package health

import (
	"slices"
	"testing"
	"time"
)

func TestAChangeIsHeldOnlyToWhatPassedBeforeIt(t *testing.T) {
	checks := []Check{Tokens, Controllers, Scheduler, DNS}
	var g Gate
	g.Measure(checks, Report{Tokens: passed(), Controllers: failed("slow"), Scheduler: unknown("no pod"), DNS: failed("down")})
	again := g.Unmeasured(checks)
	if !slices.Equal(again, checks[1:]) {
		t.Fatalf("one slow probe has excused a check; to be tried again: %v", again)
	}
	g.Measure(again, Report{Controllers: passed(), Scheduler: unknown("refused"), DNS: failed("down")})
	if required := g.Requires(checks); len(g.Unmeasured(checks)) > 0 || !slices.Equal(required, checks[:2]) {
		t.Errorf("required: %v; unmeasured: %v", required, g.Unmeasured(checks))
	}
}

func TestAStepsVerdict(t *testing.T) {
	slow, refused := failed("slow"), unknown("refused")
	for name, c := range map[string]struct {
		probes []Finding
		want   Verdict
	}{
		"a pass":                          {[]Finding{passed()}, Verified},
		"a pass after three failures":     {[]Finding{slow, slow, slow, passed()}, Verified},
		"four failures":                   {[]Finding{slow, slow, slow, slow}, Rejected},
		"a failure that is certain":       {[]Finding{slow.final()}, Rejected},
		"no answer":                       {[]Finding{refused, refused}, Unverified},
		"no answer between four failures": {[]Finding{slow, refused, slow, slow, slow}, Rejected},
	} {
		var g Gate
		for i, finding := range c.probes {
			want := Retry
			if i == len(c.probes)-1 {
				want = c.want
			}
			if got, _ := g.Judge([]Check{Tokens, PodDNS}, Report{Tokens: passed(), PodDNS: finding}); got != want {
				t.Errorf("%s: probe %d gives the verdict %d, want %d", name, i+1, got, want)
			}
		}
	}
}

func TestChecksOfWatchersOutlastTwoBackoffsOfTheirInformers(t *testing.T) {
	const longestBackoff = time.Minute
	for _, check := range []Check{Controllers, Scheduler, DNS} {
		var g Gate
		var waited time.Duration
		for verdict := Retry; verdict == Retry; waited += checkTimeout {
			verdict, _ = g.Judge([]Check{check}, Report{check: failed("idle")})
		}
		if waited <= 2*longestBackoff || waited > 5*time.Minute {
			t.Errorf("the check %s rejects a change after %s", check, waited)
		}
	}
}
