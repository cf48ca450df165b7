package snapshot

import (
	"fmt"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAPlaceLacksOnlyWhatItWouldKeep(t *testing.T) {
	taken := func(trigger, machine string, hour float64) Manifest {
		name := fmt.Sprint(trigger, machine, hour)
		at := time.Unix(1e9, 0).Add(time.Duration(hour * float64(time.Hour)))
		return Manifest{Name: name, SHA256: name, Trigger: trigger, Origin: Origin{Machine: machine}, TakenAt: at}
	}
	manual := taken(Manual, "a", 0)
	namesake := manual
	namesake.SHA256 = "other data"
	renamed := namesake
	renamed.Name = namesake.AlternateName()
	full := []Manifest{taken(Scheduled, "a", 12), taken(Scheduled, "a", 24)}
	two := v1.Snapshots{Retention: 2}
	for name, c := range map[string]struct {
		spec     v1.Snapshots
		held     []Manifest
		snapshot Manifest
		want     bool
	}{
		"a manual one, however old":           {two, full, manual, true},
		"one that it has":                     {two, []Manifest{manual}, manual, false},
		"other data under a name that it has": {two, []Manifest{manual}, namesake, true},
		"one that it has under another name":  {two, []Manifest{manual, renamed}, namesake, false},
		"the next run of the schedule":        {two, full, taken(Scheduled, "b", 36), true},
		"another member's of the same run":    {two, full, taken(Scheduled, "b", 24.1), false},
		"one that is past the retention":      {two, full, taken(Scheduled, "b", 0), false},
		"the same, with a longer retention":   {v1.Snapshots{}, full, taken(Scheduled, "b", 0), true},
		"any, with the schedule disabled":     {v1.Snapshots{Disabled: true}, full, taken(Scheduled, "b", 24.1), true},
		"a fourth from before an upgrade": {two, []Manifest{taken(Upgrade, "a", 1), taken(Upgrade, "a", 2), taken(Upgrade, "a", 3)},
			taken(Upgrade, "b", 0), false},
	} {
		if got := PolicyOf(c.spec).Lacks(c.held, c.snapshot); got != c.want {
			t.Errorf("%s: %t, want %t", name, got, c.want)
		}
	}
}

func TestGeneratedNamesAreValid(t *testing.T) {
	long := Manifest{Name: fmt.Sprintf("%0159d.%040d", 0, 0)}
	for _, name := range []string{NewName("dev", time.Now()), ResourceName(fmt.Sprintf("%032d", 0), long.Name),
		ResourceName(fmt.Sprintf("%032d", 0), fmt.Sprintf("%0200d", 0)), long.AlternateName()} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
}
