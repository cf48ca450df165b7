package consent

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/test/support/memcluster"
)

func TestWithNoTerminalADestructiveChangeNeedsYes(t *testing.T) {
	const written = "PATCH machinesets/s"
	for _, test := range []struct {
		name, stdin string
		replicas    int
		yes         bool
		code        int
		writes      string
	}{
		{"a harmless change", "", 4, false, 0, written},
		{"a destructive change", "", 2, false, 2, ""},
		{"a piped answer", "y\n", 2, false, 2, ""},
		{"--yes", "", 2, true, 0, written},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := memcluster.New(t)
			c.Create("MachineSet", "s", "spec: {replicas: 3}")
			ui := console.New(strings.NewReader(test.stdin), io.Discard, io.Discard)
			ui.Yes = test.yes
			document := &manifest.Document{Object: c.Object("MachineSet", "s", fmt.Sprintf("spec: {replicas: %d}", test.replicas))}
			err := Apply(t.Context(), ui, &target.Target{Client: c.Client}, []*manifest.Document{document})
			if exit.Code(err) != test.code || err != nil && !errors.Is(err, console.ErrNeedsYes) {
				t.Errorf("the error is %v, want exit status %d", err, test.code)
			}
			c.WantWrites(test.writes)
		})
	}
}

func TestAChangeThatBecomesDestructiveMeanwhileIsNotMade(t *testing.T) {
	c := memcluster.New(t)
	c.Create("MachineSet", "s", "spec: {replicas: 3}")
	to := &target.Target{Client: c.Client}
	p, err := to.Service().Resources().Apply(t.Context(), []*manifest.Document{{Object: c.Object("MachineSet", "s", "spec: {replicas: 4}")}})
	c.Must(err)
	c.Patch("MachineSet", "s", "spec: {replicas: 9}")
	if _, err := Commit(t.Context(), console.New(nil, io.Discard, io.Discard), p); !errors.Is(err, console.ErrNeedsYes) {
		t.Errorf("the error is %v", err)
	}
	c.WantWrites("")
}
