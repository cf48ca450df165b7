package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	hosts "slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/sys/statefile"
	"slipway.dev/slipway/pkg/drivers"
)

func TestACopiedIDDeletesNothingOfItsOwner(t *testing.T) {
	cluster, machine := drivers.Ref{Namespace: "team", Name: "shop", ID: "c"}, drivers.Ref{Namespace: "team", Name: "a", ID: "m"}
	for name, c := range map[string]struct {
		cluster, machine      drivers.Ref
		hostLeft, networkLeft bool
	}{
		"the owner":           {cluster, machine, false, false},
		"another namespace":   {drivers.Ref{Namespace: "other", Name: "shop", ID: "c"}, drivers.Ref{Namespace: "other", Name: "a", ID: "m"}, true, true},
		"another cluster":     {drivers.Ref{Namespace: "team", Name: "blog", ID: "c"}, machine, true, true},
		"another machine":     {cluster, drivers.Ref{Namespace: "team", Name: "b", ID: "m"}, true, false},
		"a path for an ID":    {drivers.Ref{Namespace: "team", Name: "shop", ID: "./c"}, machine, true, true},
		"an empty machine ID": {cluster, drivers.Ref{Namespace: "team", Name: "a"}, true, false},
		"an empty cluster ID": {drivers.Ref{Namespace: "team", Name: "shop"}, machine, true, true},
	} {
		d := &driver{Options{Dir: t.TempDir()}}
		networkFile, hostFile := filepath.Join(d.Dir, "c/network.json"), filepath.Join(d.Dir, "c/hosts/m/host.json")
		if err := errors.Join(
			os.MkdirAll(filepath.Dir(hostFile), 0o700),
			statefile.Write(networkFile, 1, hosts.NetworkSpec{Tags: tags(cluster)}),
			statefile.Write(hostFile, 1, hosts.HostSpec{Tags: tags(machine)}),
		); err != nil {
			t.Fatal(err)
		}
		_, err := d.Delete(t.Context(), drivers.Machine{Ref: c.machine, Cluster: c.cluster})
		if _, absent := os.Stat(hostFile); err != nil || (absent == nil) != c.hostLeft {
			t.Errorf("%s: the host is left: %t; %v", name, absent == nil, err)
		}
		_, err = d.DeleteInfrastructure(t.Context(), drivers.InfrastructureRequest{Cluster: c.cluster})
		if _, absent := os.Stat(networkFile); err != nil || (absent == nil) != c.networkLeft {
			t.Errorf("%s: the network is left: %t; %v", name, absent == nil, err)
		}
	}
}
