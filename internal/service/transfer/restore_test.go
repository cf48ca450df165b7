package transfer

import (
	"testing"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/test/support/memcluster"
)

func TestARestoreOverwritesOnlyPlaceholders(t *testing.T) {
	value := func(text string) string { return "spec: {value: '" + text + "'}" }
	keys := func(data string) string { return "type: " + gateway.KeysType + ", data: {key: " + data + "}" }
	for _, test := range []struct {
		name, kind, present, saved string
		hostsJoined, agree         bool
		writes                     string
	}{
		{"a Setting with no value", "Setting", value(""), value("saved"), false, true, "PUT settings/x"},
		{"a Setting with another value", "Setting", value("present"), value("saved"), false, false, ""},
		{"a Setting with no value in the backup", "Setting", value("present"), value(""), false, true, ""},
		{"gateway keys that no host trusts", "Secret", keys("YQ=="), keys("Yg=="), false, true, "PUT secrets/x"},
		{"gateway keys that a host trusts", "Secret", keys("YQ=="), keys("Yg=="), true, false, ""},
		{"another Secret", "Secret", "data: {key: YQ==}", "data: {key: Yg==}", false, false, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := memcluster.New(t)
			c.Create(test.kind, "x", test.present)
			p, err := open(c.Client)
			c.Must(err)
			agree, err := p.replacePlaceholder(t.Context(), c.Object(test.kind, "x", test.saved), test.hostsJoined)
			c.Must(err)
			c.WantWrites(test.writes)
			if agree != test.agree {
				t.Errorf("agree is %t", agree)
			}
		})
	}
}
