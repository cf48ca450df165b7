package service

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestApplyWritesDependenciesFirstAndNothingBeforeTheCommit(t *testing.T) {
	c, s := setUp(t)
	p, err := s.Resources().Apply(t.Context(), documentsOf(
		c.Object("Cluster", "a", ""), c.Object("Machine", "m", ""), c.Object("Host", "h", ""), c.Object("Secret", "key", ""),
	))
	c.Must(err)
	c.WantWrites("")
	storeUnplanned(t, p)
	c.WantWrites("PATCH secrets/key, PATCH hosts/h, PATCH machines/m, PATCH clusters/a")
}

func TestApplyRefusesAllIfOneResourceIsBeingDeleted(t *testing.T) {
	c, s := setUp(t)
	c.Create("Host", "leaving", "metadata: {finalizers: [example.com/hold]}")
	c.Delete("Host", "leaving")
	_, err := s.Resources().Apply(t.Context(), documentsOf(c.Object("Host", "new", ""), c.Object("Host", "leaving", "")))
	if err == nil || !strings.Contains(err.Error(), "it is being deleted") {
		t.Errorf("the error is %v", err)
	}
	c.WantWrites("")
}

func TestCommitWritesOnlyWhatWasAccepted(t *testing.T) {
	const both = "PATCH hosts/h, PATCH machinesets/s"
	for _, test := range []struct {
		name string
		// meanwhile is someone else's edit of the MachineSet, between the confirmation and the commit.
		meanwhile string
		err       error
		asked     int
		writes    string
	}{
		{"no edit", "", nil, 1, both},
		{"a new status", "status: {replicas: 3}", nil, 1, both},
		{"an edit that leaves the plan as it is", "metadata: {labels: {env: prod}}", nil, 2, both},
		{"an edit that makes it delete more", "spec: {replicas: 9}", ErrConflict, 2, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			c.Create("MachineSet", "s", "spec: {replicas: 3}")
			p, err := s.Resources().Apply(t.Context(), documentsOf(c.Object("Host", "h", ""), c.Object("MachineSet", "s", "spec: {replicas: 2}")))
			c.Must(err)
			confirmed, err := p.Review(t.Context())
			c.Must(err)
			c.Patch("MachineSet", "s", test.meanwhile)
			asked := 0
			_, err = p.Commit(t.Context(), func(plan Plan) error {
				asked++
				return plan.Matches(confirmed.ID)
			})
			wantError(t, err, test.err, "")
			c.WantWrites(test.writes)
			if asked != test.asked {
				t.Errorf("%d plans were put up for acceptance, want %d", asked, test.asked)
			}
		})
	}
}

func TestCommitGivesUpOnAResourceThatKeepsChanging(t *testing.T) {
	c, s := setUp(t)
	c.Create("MachineSet", "s", "spec: {replicas: 3}")
	p, err := s.Resources().Apply(t.Context(), documentsOf(c.Object("MachineSet", "s", "spec: {replicas: 2}")))
	c.Must(err)
	replicas := 3
	_, err = p.Commit(t.Context(), func(Plan) error {
		replicas++
		c.Patch("MachineSet", "s", fmt.Sprintf("spec: {replicas: %d}", replicas))
		return nil
	})
	wantError(t, err, ErrConflict, "changed by someone else")
	c.WantWrites("")
}

func TestReplaceOverwritesOnlyWhatItsAuthorHasSeen(t *testing.T) {
	c, s := setUp(t)
	seen := c.Create("Host", "h", "metadata: {labels: {old: label}, annotations: {slipway.dev/own: kept}}, spec: {address: a}")
	unchanged := func(stored *unstructured.Unstructured) bool { return Tag(stored) == Tag(seen) }
	written := documentsOf(c.Object("Host", "h", "metadata: {annotations: {slipway.dev/own: stale}}, spec: {address: b}"))[0]
	p, err := s.Resources().Replace(t.Context(), written, unchanged)
	c.Must(err)
	_, err = p.Commit(t.Context(), acceptAll)
	c.Must(err)
	stored := c.Get("Host", "h")
	if text(stored, "spec", "address") != "b" || len(stored.GetLabels()) > 0 || stored.GetAnnotations()["slipway.dev/own"] != "kept" {
		t.Errorf("the Host is %v", stored)
	}
	_, err = s.Resources().Replace(t.Context(), written, unchanged)
	wantError(t, err, ErrConflict, "since you read it")
}
