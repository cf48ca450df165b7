package guards

import (
	"strings"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestOnlySettingsThatKeepFewerSnapshotsLiftAGuard(t *testing.T) {
	type settings = v1.Snapshots
	bucket := settings{S3: &v1.S3{Bucket: "b"}}
	for name, c := range map[string]struct {
		applied, wanted settings
		reason          string
	}{
		"no change":           {applied: bucket, wanted: bucket},
		"enabled":             {applied: settings{Disabled: true}},
		"disabled":            {wanted: settings{Disabled: true, Retention: 1}, reason: "loses its scheduled snapshots"},
		"more often":          {wanted: settings{Schedule: "0 * * * *"}},
		"less often":          {wanted: settings{Schedule: "0 0 * * 0"}, reason: "less often"},
		"at another time":     {applied: settings{Schedule: "0 1 * * *"}, wanted: settings{Schedule: "0 2 * * *"}},
		"more are kept":       {wanted: settings{Retention: 50}},
		"back to the default": {applied: settings{Retention: 50}, reason: "older ones are deleted"},
		"a new bucket":        {wanted: bucket},
		"no bucket":           {applied: bucket, reason: "no longer copied"},
		"another folder":      {applied: bucket, wanted: settings{S3: &v1.S3{Bucket: "b", Folder: "f"}}, reason: "another place"},
	} {
		actions := LostSnapshots("a", c.applied, c.wanted)
		found := len(actions) == 1 && actions[0].Disruptive && strings.Contains(actions[0].Reason, c.reason)
		if c.reason == "" && len(actions) > 0 || c.reason != "" && !found {
			t.Errorf("%s: %+v", name, actions)
		}
	}
}
