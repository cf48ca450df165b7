package localplane

import (
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/builtin"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAPurgeIsRefusedForWhatWouldBeStranded(t *testing.T) {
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
	got := dependents(
		[]v1.Cluster{
			cluster("here", "native", false), cluster("watched", "imported", false), cluster("kept", "native", true),
			cluster("hosted", "cloud", false), cluster("far", "native", false),
		},
		[]v1.Machine{machine("here", "sandbox"), machine("far", "metal"), machine("far", "metal")}, builtin.Catalog())
	if want := []string{"n/far has metal machines", "n/hosted is run by the cloud engine", "n/kept has deletionProtection"}; !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}

func TestUpCreatesTheQuickstartExample(t *testing.T) {
	example, err := os.ReadFile("../../../../examples/quickstart.yaml")
	if err != nil || string(example) != quickstart {
		t.Errorf("examples/quickstart.yaml differs from the cluster that up creates: %v", err)
	}
}
