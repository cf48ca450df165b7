package builder

import (
	"testing"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func testBuilder(t *testing.T, nodes ...*model.Node) Builder {
	t.Helper()
	c, _ := fake.Cluster(nodes...)
	keys, err := nodeconfig.NewPKI("a", c.Now)
	if err != nil {
		t.Fatal(err)
	}
	c.State.PKI = keys
	c.Request.Config.Pins = map[string]string{model.RevisionKey: "1"}
	c.Request.Config.Network = v1.Network{PodCIDRs: []string{"10.42.0.0/16"}, ServiceCIDRs: []string{"10.43.0.0/16"}, Domain: "cluster.local"}
	return Builder{Cluster: c, Drivers: fake.Drivers(c)}
}

func TestNoEmptyOrUnexpectedEtcdMemberGetsANodeConfig(t *testing.T) {
	m, unsynced := fake.Server, fake.Unsynced
	for name, c := range map[string]struct {
		node         *model.Node
		built, fails bool
	}{
		"a server with work":        {node: m("a", unsynced), built: true},
		"a worker with work":        {node: fake.Worker("a", unsynced), built: true},
		"it is synced":              {node: m("a")},
		"it is silent":              {node: m("a", unsynced, fake.Silent)},
		"it is on hold":             {node: m("a", unsynced, func(n *model.Node) { n.Member.Hold = true })},
		"etcd does not expect it":   {node: m("a", fake.Joining, func(n *model.Node) { n.EtcdPeers = "" })},
		"a voter has lost its data": {node: m("a", unsynced, func(n *model.Node) { n.Status.HasEtcdData = false }), fails: true},
	} {
		_, err := testBuilder(t, c.node).BuildDue()
		if err != nil || (c.node.Config != nil) != c.built || (c.node.Result.Err != nil) != c.fails {
			t.Errorf("%s: built is %t: %v, %v", name, c.node.Config != nil, c.node.Result.Err, err)
		}
	}
}

func TestAWorkerNeedsOnlyTheAPIServersAndTheCA(t *testing.T) {
	c := testBuilder(t, fake.Server("a")).Cluster
	next, err := nodeconfig.NewPKI("next", c.Now)
	if err != nil {
		t.Fatal(err)
	}
	manifest := release.Placeholder(fake.Version, "amd64")
	worker := nodeconfig.Node{Name: "w", Roles: []v1.Role{v1.RoleWorker}, Release: manifest, ServerRelease: manifest, OtherRelease: manifest}
	for _, trusted := range []*nodeconfig.PKI{nil, next} {
		c.State.PKI.Trusted = trusted
		whole, narrow := c.ConfigInput(), forWorker(c.ConfigInput())
		if nodeconfig.Build(whole, worker).Hash() != nodeconfig.Build(narrow, worker).Hash() {
			t.Errorf("in a rotation: %t; a worker's node config needs more", trusted != nil)
		}
		if narrow.PKI.Etcd.Key != "" || narrow.PKI.SigningKey != "" || narrow.PKI.EncryptionKey != "" {
			t.Error("a worker's input has the control plane's keys")
		}
	}
}
