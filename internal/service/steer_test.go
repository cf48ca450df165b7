package service

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestScaleEditsTheSourceOfAGroupsSize(t *testing.T) {
	const (
		groups = "controlPlane: {replicas: 3}, pools: [{name: w, replicas: 3}]"
		manual = "approval: Manual"
	)
	for _, test := range []struct {
		name, spec, group string
		replicas          int32
		err               error
		writes            string
	}{
		{"a pool", groups, "a-w", 1, nil, "PUT clusters/a"},
		{"a control plane", groups, "a-control-plane", 5, nil, "PUT clusters/a"},
		{"a pool that needs approval", groups + ", " + manual, "a-w", 1, nil, "PUT clusters/a"},
		{"an autoscaled pool", "pools: [{name: w, autoscale: {min: 1, max: 5}}]", "a-w", 1, ErrInvalid, ""},
		{"a pool that has left the spec", "", "a-w", 1, ErrState, ""},
		{"a standalone pool", "", "own", 1, nil, "PATCH machinedeployments/own"},
		{"a standalone pool grows without approval", manual, "own", 4, nil, "PATCH machinedeployments/own"},
		{"a standalone pool cannot shrink without approval", manual, "own", 2, ErrState, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			const three = "spec: {clusterName: a, replicas: 3}"
			cluster := c.Create("Cluster", "a", "spec: {"+test.spec+"}")
			c.Create("ControlPlane", "a-control-plane", three, cluster)
			c.Create("MachineDeployment", "a-w", three, cluster)
			c.Create("MachineDeployment", "own", three)
			g, err := s.Groups().Find(t.Context(), namespace, test.group, GroupKinds)
			c.Must(err)
			p, err := s.Groups().Scale(t.Context(), g, test.replicas)
			wantError(t, err, test.err, "")
			c.WantWrites("")
			if err != nil {
				return
			}
			storeUnplanned(t, p)
			c.WantWrites(test.writes)
			edit := p.Edits[0]
			changed := preview.Diff(edit.Before, c.Get(edit.Before.GetKind(), edit.Before.GetName()))
			if len(changed) != 1 || !strings.HasSuffix(changed[0].Path, ".replicas") || changed[0].To != fmt.Sprint(test.replicas) {
				t.Errorf("the changed fields are %v", changed)
			}
		})
	}
}

func TestUndoToChoosesTheRevision(t *testing.T) {
	for _, test := range []struct {
		name     string
		revision int
		err      error
		zone     string
	}{
		{"the latest that differs", 0, nil, "second"},
		{"by its number", 1, nil, "first"},
		{"another pool's", 7, ErrNotFound, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			const fields = "metadata: {labels: {%s: a}, annotations: {%s: '%d'}}, spec: {template: {spec: {zone: %s}}}"
			at := func(revision int, zone string) string {
				return fmt.Sprintf(fields, v1.LabelCluster, machinegroup.AnnotationRevision, revision, zone)
			}
			pool := c.Create("MachineDeployment", "w", at(3, "third"))
			c.Create("MachineSet", "z", at(1, "first"), pool)
			c.Create("MachineSet", "y", at(2, "second"), pool)
			c.Create("MachineSet", "x", at(3, "third"), pool)
			c.Create("MachineSet", "other", at(7, "other"))
			p, err := s.Groups().UndoTo(t.Context(), Group{Object: pool}, test.revision)
			wantError(t, err, test.err, "")
			if err != nil {
				return
			}
			if zone := text(p.Edits[0].After, "spec", "template", "spec", "zone"); zone != test.zone {
				t.Errorf("it goes back to %q, want %q", zone, test.zone)
			}
		})
	}
}
