package sweep

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/settings"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/stubapi"
)

var stray = drivers.Machine{
	Ref:     drivers.Ref{Namespace: "team", Name: "stray", ID: "s"},
	Cluster: drivers.Ref{Namespace: "team", Name: "c", ID: "c"},
}

// cloud is a driver whose account has one instance, which has no Machine.
type cloud struct {
	drivers.MachineDriver
	deleted bool
}

func (*cloud) Info() drivers.Info { return drivers.Info{Name: "cloud"} }

func (*cloud) List(context.Context, json.RawMessage, drivers.Credential) ([]drivers.Machine, error) {
	return []drivers.Machine{stray}, nil
}

func (c *cloud) Delete(context.Context, drivers.Machine) (drivers.Progress, error) {
	c.deleted = true
	return drivers.Progress{}, nil
}

func cluster(id string, paused bool) *v1.Cluster {
	meta := metav1.ObjectMeta{Namespace: "team", Name: "c", Annotations: map[string]string{v1.AnnotationID: id}}
	return &v1.Cluster{ObjectMeta: meta, Spec: v1.ClusterSpec{Paused: paused}}
}

func machine(namespace string) *v1.Machine {
	m := &v1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "m"}}
	m.Spec.Driver = "cloud"
	return m
}

func TestAStrayIsDeletedOnlyWhenNothingCouldOwnIt(t *testing.T) {
	orphanSecret := "secrets/" + policy.OrphanSecretName(stray.Cluster)
	record := "configmaps/" + store.AbandonedRecordName(stray.Cluster)
	for name, c := range map[string]struct {
		path    string
		answer  any
		setting string
		deleted bool
	}{
		"nothing owns it":                 {"", nil, "true", true},
		"the setting is off":              {"", nil, "", false},
		"a Machine has its name":          {"machines/stray", machine("team"), "true", false},
		"its Machine cannot be read":      {"machines/stray", http.StatusForbidden, "true", false},
		"its cluster was orphaned":        {orphanSecret, &corev1.Secret{}, "true", false},
		"the orphan Secret is unreadable": {orphanSecret, http.StatusForbidden, "true", false},
		"its Machine was orphaned":        {record, &corev1.ConfigMap{Data: map[string]string{policy.OrphanRecordKey(stray.Ref): "x"}}, "true", false},
		"the orphan record is unreadable": {record, http.StatusForbidden, "true", false},
		"its namespace is not here":       {"namespaces/team", nil, "true", false},
		"its cluster is another server's": {"clusters/c", cluster("other", false), "true", false},
		"its cluster is paused":           {"clusters/c", cluster("c", true), "true", false},
		"the account is another tenant's": {"machines/m", machine("other"), "true", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(settings.DeleteStrayInstances.Variable(), c.setting)
			objects := stubapi.Objects{"namespaces/team": &corev1.Namespace{}, "clusters/c": cluster("c", false), "machines/m": machine("team")}
			objects[c.path] = c.answer
			env := machinegroup.Env{Runtime: stubapi.Runtime(t, objects), Drivers: drivers.NewRegistry()}
			driver := &cloud{}
			env.Drivers.AddMachineDriver(driver)
			if _, err := env.Clusters.Fetch(t.Context(), "team", "c"); err != nil {
				t.Fatal(err)
			}
			if _, err := env.Machines.Fetch(t.Context(), "team", "m"); err != nil {
				t.Fatal(err)
			}
			sweeper := New(env)
			if err := sweeper.Sweep(t.Context()); err != nil || driver.deleted {
				t.Fatalf("after the first sweep, deleted is %t: %v", driver.deleted, err)
			}
			if err := sweeper.Sweep(t.Context()); driver.deleted != c.deleted {
				t.Errorf("after the second sweep, deleted is %t: %v", driver.deleted, err)
			}
		})
	}
}
