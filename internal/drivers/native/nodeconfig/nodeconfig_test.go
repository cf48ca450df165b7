package nodeconfig

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

var write = flag.Bool("write", false, "write the golden files that are missing, for a new revision")

func sample() (Cluster, Node) {
	pair := func(name string) pki.Pair {
		return pki.Pair{Cert: name + " certificate\n", Key: name + " private key\n"}
	}
	return Cluster{
		Ref: drivers.Ref{Name: "dev", ID: "c1"}, Epoch: 1, EndpointHost: "api.example.com",
		PKI:        &PKI{Cluster: pair("cluster"), Etcd: pair("etcd"), FrontProxy: pair("proxy"), SigningKey: "signing private key\n", EncryptionKey: "encryption private key"},
		APIServers: []string{"192.0.2.1", "192.0.2.2"}, EtcdServers: []string{"192.0.2.3"},
		Config: drivers.Configuration{
			Version: "v1.34.3", ImagePrefix: "r.example.com",
			Network:    v1.Network{Plugin: v1.NetworkBuiltin, PodCIDRs: []string{"10.42.0.0/16"}, ServiceCIDRs: []string{"10.43.0.0/16"}, Domain: "cluster.local"},
			Components: v1.Components{Kubelet: v1.Component{Args: map[string]string{"max-pods": "200"}}, DNS: v1.Component{Args: map[string]string{"pidfile": `$(X) "y"`}}},
			Registries: []drivers.ImageRegistry{{Registry: v1.Registry{Host: "r.example.com", Mirrors: []string{"https://m.example.com"}, CACert: "ca\n"}, Username: "u", Password: "a\"b\n[c]"}},
		},
	}, Node{
		ID: "m1", Name: "node", ProviderID: "test://m1", Address: "192.0.2.2", Agent: "agent", IssuedAt: time.Unix(1e9, 0), EtcdPeers: "node=" + PeerURL("192.0.2.2"),
		Facts: agentapi.Facts{Systemd: true, ResolvConf: "/etc/resolv.conf"}, Release: release.Imagined("v1.34.3", "amd64"),
	}
}

func render(t *testing.T, plan Config) string {
	t.Helper()
	if _, err := plan.Issue(plan.Identities(), time.Time{}); err != nil || supervisor.Validate(plan.Processes) != nil {
		t.Fatalf("an agent would refuse the plan: %v", err)
	}
	text := "# hash: " + plan.Hash() + "\n"
	for _, file := range plan.Files {
		text += fmt.Sprintf("# file %s %o %s\n%s", file.Path, file.Mode, file.Identity, file.Content)
	}
	plan.Files, plan.Programs = nil, nil
	rest, err := yaml.Marshal(plan.NodeConfig)
	if err != nil {
		t.Fatal(err)
	}
	return text + "# the rest\n" + string(rest)
}

func TestThePlansOfARevisionNeverChange(t *testing.T) {
	cluster, node := sample()
	plans := map[string]string{"system": SystemManifest(cluster.Config, true, 3)}
	node.Roles = []v1.Role{v1.RoleControlPlane}
	plans["control-plane-server"] = render(t, Build(cluster, node))
	node.Roles, node.Founder, node.Facts.UserNamespace, node.Release.ContainerdVersion = []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}, true, true, "1.6.20"
	plans["stacked-contained"] = render(t, Build(cluster, node))
	node.Roles = []v1.Role{v1.RoleWorker}
	plans["worker-contained"] = render(t, Build(cluster, node))
	if strings.Contains(plans["worker-contained"], "private key") {
		t.Error("a worker gets a key of the cluster's")
	}
	for name, got := range plans {
		path := filepath.Join("testdata", "revision-"+Revision, name+".golden")
		want, err := os.ReadFile(path)
		if err != nil && *write {
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			want, err = []byte(got), os.WriteFile(path, []byte(got), 0o644)
		}
		if err != nil || got != string(want) {
			t.Errorf("%s would change on existing clusters (%v):\n%s", path, err, got)
		}
	}
}

func TestOnlyWhatRestartsAProcessChangesTheShape(t *testing.T) {
	cluster, node := sample()
	node.Roles = []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}
	before := Build(cluster, node)
	cluster.APIServers, cluster.Epoch, node.Taints = []string{"192.0.2.9"}, 2, []v1.Taint{{Key: "k", Effect: "NoSchedule"}}
	if after := Build(cluster, node); after.Shape() != before.Shape() || after.Hash() == before.Hash() {
		t.Error("new members and taints must change the plan and not its shape")
	}
	if node.IssuedAt = node.IssuedAt.Add(time.Hour); Build(cluster, node).Shape() == before.Shape() {
		t.Error("a renewal must change the shape")
	}
}
