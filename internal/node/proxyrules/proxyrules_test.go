package proxyrules

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyEmptyChainsOfServicesAndEndpointsAreRetired(t *testing.T) {
	chain := func(name string, handle uint64) entry {
		return entry{Chain: &object{Family: "ip6", Table: tableName, Name: name, Handle: handle}}
	}
	got := retirements([]entry{
		{Table: &object{Family: "ip6", Name: tableName}},
		chain("firewall-check", 1),
		chain("endpoint-A-default/web/tcp/http__10.42.0.2/80", 2),
		chain("endpoint-B-default/kubernetes/tcp/https__192.0.2.1/6443", 3),
		chain("retired/4", 4),
		{Rule: &object{Chain: "endpoint-A-default/web/tcp/http__10.42.0.2/80"}},
	})
	renamed := object{Family: "ip6", Table: tableName, Name: "endpoint-B-default/kubernetes/tcp/https__192.0.2.1/6443", NewName: "retired/3"}
	if diff := cmp.Diff([]entry{{Rename: &entry{Chain: &renamed}}}, got); diff != "" {
		t.Error(diff)
	}
}
