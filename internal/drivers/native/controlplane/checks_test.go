package controlplane

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestWhatAClusterWasCreatedWithCannotChange(t *testing.T) {
	for want, config := range map[string]drivers.Configuration{
		"<nil>":         {Version: "another"},
		"serviceCIDRs":  {Network: v1.Network{ServiceCIDRs: []string{"10.0.0.0/16"}}},
		"podCIDRs":      {Network: v1.Network{PodCIDRs: []string{"10.0.0.0/16"}}},
		"domain":        {Network: v1.Network{Domain: "other"}},
		"plugin":        {Network: v1.Network{Plugin: v1.NetworkNone}},
		"cloudProvider": {CloudProvider: "external"},
	} {
		if err := CheckImmutable(&model.State{}, config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestOnlyTheFirstMachineFailsANewCluster(t *testing.T) {
	for failing, fails := range map[int]bool{0: true, 1: false, 2: false} {
		c, _ := fake.Cluster(fake.Server("a"), fake.Server("b"), fake.Worker("w"))
		c.State.Serving, c.State.Founder = false, "a"
		c.Nodes[failing].Fail(errors.New("it has failed"))
		if out, err := AwaitFirstServer(c); (err != nil) != fails || !fails && out.Done() {
			t.Errorf("machine %d: %+v: %v", failing, out, err)
		}
	}
}

func TestWhatTheAlarmHasTakenDownDoesNotHoldUpARestartOfEtcd(t *testing.T) {
	alarmed := func(n *model.Node) { n.Etcd.Alarms = []string{"NOSPACE"} }
	restartsAPIServer := func(n *model.Node) { n.Definitions = map[string]string{nodeconfig.APIServer: "old"} }
	for name, c := range map[string]struct {
		node    *model.Node
		ignored bool
	}{
		"only etcd restarts":         {fake.Server("a", alarmed, fake.Outdated), true},
		"nothing restarts":           {fake.Server("a", alarmed), false},
		"there is no alarm":          {fake.Server("a", fake.Outdated), false},
		"the API server changes too": {fake.Server("a", alarmed, fake.Outdated, restartsAPIServer), false},
	} {
		cluster, _ := fake.Cluster(c.node)
		if NoteAlarm(cluster); (c.node.Process(nodeconfig.APIServer).Name == "") != c.ignored {
			t.Errorf("%s: %+v", name, c.node.Status.Processes)
		}
	}
}
