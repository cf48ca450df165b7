package simulation

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

var (
	testCluster = drivers.Ref{Namespace: "default", Name: "c", ID: "c"}
	testMachine = drivers.Machine{Ref: drivers.Ref{Namespace: "default", Name: "m", ID: "m"}, Cluster: testCluster}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configWithKubeletEnv(env ...string) agentapi.NodeConfig {
	return agentapi.NodeConfig{
		FormatVersion: agentapi.FormatVersion,
		Images:        []agentapi.Image{{Name: "x/slipway/pause:v1.34.3"}},
		Files:         []agentapi.File{{Path: "/encryption.yaml", Content: []byte("{name: key1, secret: x}")}},
		PodNetwork:    &agentapi.PodNetwork{},
		Processes: []agentapi.Process{
			{Name: nodeconfig.Etcd, Command: []string{"/etcd"}, StartArgs: []string{"m=https://m", "--initial-cluster-state=new"}},
			{Name: nodeconfig.APIServer, Command: []string{"/kube-apiserver"}},
			{Name: nodeconfig.Kubelet, Command: []string{"/kubelet"}, Env: env},
		},
	}
}

func singleMachineWorld(t *testing.T, dir string) *World {
	w := NewWorld(dir)
	must(t, w.Edit(testCluster, func(c *Cluster) error {
		_, err := c.Add(Machine{Ref: testMachine.Ref})
		return err
	}))
	must(t, w.Agent(testMachine).Apply(t.Context(), configWithKubeletEnv()))
	return w
}

func inject(t *testing.T, w *World, fault func(*Cluster) bool) {
	t.Helper()
	must(t, w.Edit(testCluster, func(c *Cluster) error {
		if !fault(c) {
			t.Error("the fault did not fire")
		}
		return nil
	}))
}

func hasNode(t *testing.T, w *World) (exists bool) {
	must(t, w.View(testCluster, func(c *Cluster) error {
		exists = c.Nodes["m"] != nil
		return nil
	}))
	return exists
}

func deleteNode(c *Cluster) bool { return c.DeleteNode("m") }

func TestABrokenMemberLeavesItsAPIServerRunningAndUnhealthy(t *testing.T) {
	for fault, want := range map[EtcdFault]struct{ data, runs bool }{
		EtcdDown:     {data: true, runs: true},
		EtcdCorrupt:  {data: true},
		EtcdDataLost: {},
	} {
		w := singleMachineWorld(t, t.TempDir())
		inject(t, w, func(c *Cluster) bool { return c.Machine("m").BreakEtcd(fault) })
		status, err := w.Agent(testMachine).Status(t.Context())
		must(t, err)
		etcd, server := status.Processes[0], status.Processes[1]
		if etcd.Healthy || status.HasEtcdData != want.data || (etcd.PID != 0) != want.runs || server.PID == 0 || server.Healthy {
			t.Errorf("%s: %+v", fault, status)
		}
	}
}

func TestADeletedNodeReturnsOnlyWhenItsKubeletRestarts(t *testing.T) {
	for name, restart := range map[string]func(*World){
		"plan":   func(w *World) { must(t, w.Agent(testMachine).Apply(t.Context(), configWithKubeletEnv("A=1"))) },
		"reboot": func(w *World) { must(t, w.Agent(testMachine).Reboot(t.Context(), "0")) },
		"crash": func(w *World) {
			inject(t, w, func(c *Cluster) bool { return c.Machine("m").Crash() })
			must(t, w.Edit(testCluster, func(c *Cluster) error { c.Machine("m").Recover(); return nil }))
		},
	} {
		dir := t.TempDir()
		inject(t, singleMachineWorld(t, dir), deleteNode)
		w := NewWorld(dir)
		must(t, w.Agent(testMachine).Apply(t.Context(), configWithKubeletEnv()))
		if hasNode(t, w) {
			t.Errorf("%s: the Node returned with no restart", name)
		}
		restart(w)
		if !hasNode(t, w) {
			t.Errorf("%s: the Node did not return", name)
		}
	}
}

func TestAMachineStoredByAnEarlierReleaseCountsAsRegistered(t *testing.T) {
	dir := t.TempDir()
	singleMachineWorld(t, dir)
	path := filepath.Join(dir, "machines", "m.json")
	stored, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.Replace(string(stored), `"registered":true,`, "", 1)), 0o600))
	w := NewWorld(dir)
	inject(t, w, deleteNode)
	if hasNode(t, w) {
		t.Error("the Node returned with no restart")
	}
}
