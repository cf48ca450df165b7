package snapshot

import (
	"testing"

	"github.com/robfig/cron/v3"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestASchedulesSundayMayBeDaySeven(t *testing.T) {
	for given, forAgents := range map[string]string{
		"0 3 * * 7":       "0 3 * * 0",
		"0 3 * * 1,7":     "0 3 * * 1,0",
		"0 3 * * 5-7":     "0 3 * * 5,6,0",
		"0 3 * * 1-7/2":   "0 3 * * 1,3,5,0",
		"0 3 * * Fri-SUN": "0 3 * * 5,6,0",
		" @daily ":        "@daily",
		"7  7 7 7 0-6":    "7  7 7 7 0-6",
		"0 3 * * sun-sun": "0 3 * * sun-sun",
		"0 3 * * */7":     "0 3 * * */7",
	} {
		if _, err := ParseSchedule(given); err != nil {
			t.Errorf("%q is refused: %v", given, err)
		}
		got := PolicyOf(v1.Snapshots{Schedule: given}).Schedule
		if _, err := cron.ParseStandard(got); got != forAgents || err != nil {
			t.Errorf("for %q agents get %q, want %q: %v", given, got, forAgents, err)
		}
	}
	for _, wrong := range []string{"0 3 * * 8", "0 3 * * 9-7", "0 3 * * x-7", "0 3 * * 1-7/0"} {
		if _, err := ParseSchedule(wrong); err == nil {
			t.Errorf("%q is accepted", wrong)
		}
	}
}
