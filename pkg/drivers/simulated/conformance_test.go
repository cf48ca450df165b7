package simulated_test

import (
	"testing"

	"slipway.dev/slipway/internal/simulation"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/pkg/drivers/simulated"
)

func TestConformance(t *testing.T) {
	dir := t.TempDir()
	conformance.Suite{
		New:    func() drivers.MachineDriver { return simulated.NewMachineDriver(simulation.NewWorld(dir)) },
		Config: []byte(`{"delay": "50ms"}`), InvalidConfig: []byte(`{"delay": 5}`),
	}.Run(t)
}
