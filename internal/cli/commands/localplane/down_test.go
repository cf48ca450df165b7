package localplane

import (
	"context"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/inventory"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAPurgeDeletesNoKeyThatMayBeNeeded(t *testing.T) {
	cluster := func(name, engine string, protected bool) v1.Cluster {
		return v1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: name},
			Spec:       v1.ClusterSpec{Engine: v1.Engine{Driver: engine}, DeletionProtection: protected},
			Status:     v1.ClusterStatus{AppliedSpecHash: "x"},
		}
	}
	machine := func(cluster, driver string) v1.Machine {
		return v1.Machine{
			ObjectMeta: metav1.ObjectMeta{Namespace: "n"},
			Spec:       v1.MachineSpec{ClusterName: cluster, ProviderID: "x", MachineConfig: v1.MachineConfig{Driver: driver}},
		}
	}
	local := inventory.Inventory{
		Clusters: []v1.Cluster{cluster("here", "native", false), cluster("watched", "imported", false)},
		Machines: []v1.Machine{machine("here", "sandbox")},
	}
	protected := inventory.Inventory{Clusters: []v1.Cluster{cluster("kept", "native", true)}}
	elsewhere := inventory.Inventory{
		Clusters: []v1.Cluster{cluster("kept", "native", true), cluster("hosted", "cloud", false), cluster("far", "native", false)},
		Machines: []v1.Machine{machine("far", "metal"), machine("far", "metal")},
	}
	const stranded = "n/far has metal machines; n/hosted is run by the cloud engine"
	for _, test := range []struct {
		name    string
		managed inventory.Inventory
		keys    []string
		// refusal is part of the error without --force, and kept is why the data is moved aside with it.
		refusal, kept string
	}{
		{"clusters on this machine and imported ones", local, nil, "", ""},
		{"a protected cluster", protected, nil, "first: n/kept has deletionProtection\n", ""},
		{"clusters elsewhere", elsewhere, nil, "first: " + stranded + "; n/kept has deletionProtection\n", stranded},
		{"a key of snapshots", local, []string{"a key"}, "may still be needed: a key\n", "a key"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := reasonsToKeep(test.managed, test.keys, false)
			if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("without --force, the error is %v, want %q", err, test.refusal)
			}
			reasons, err := reasonsToKeep(test.managed, test.keys, true)
			if err != nil || strings.Join(reasons, "; ") != test.kept {
				t.Errorf("with --force, the data is kept for %q, want %q: %v", reasons, test.kept, err)
			}
		})
	}
}

func TestAPurgeKeepsAManagementPlaneThatCannotBeAsked(t *testing.T) {
	plane := embedded.Plane{Home: home.Dir(t.TempDir())}
	if _, err := needsOf(t.Context(), plane, false); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("without --force, the error is %v", err)
	}
	if reasons, err := needsOf(t.Context(), plane, true); err != nil || len(reasons) == 0 {
		t.Errorf("with --force, the data is kept for %q: %v", reasons, err)
	}
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := needsOf(interrupted, plane, true); err == nil {
		t.Error("an interrupted purge goes on")
	}
}

func TestUpCreatesTheQuickstartExample(t *testing.T) {
	example, err := os.ReadFile("../../../../examples/quickstart.yaml")
	if err != nil || string(example) != quickstart {
		t.Errorf("examples/quickstart.yaml differs from the cluster that up creates: %v", err)
	}
}
