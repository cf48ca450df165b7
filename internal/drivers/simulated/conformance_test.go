package simulated_test

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
)

func TestConformance(t *testing.T) {
	dir := t.TempDir()
	conformance.Suite{
		New:    func() drivers.MachineDriver { return simulated.NewMachineDriver(simulation.NewWorld(dir)) },
		Config: []byte(`{"delay": "50ms"}`), InvalidConfig: []byte(`{"delay": 5}`),
	}.Run(t)
}

func TestEngineConformance(t *testing.T) {
	dir := t.TempDir()
	conformance.EngineSuite{
		New:           func() drivers.Engine { return simulated.NewEngine(simulation.NewWorld(dir)) },
		Config:        drivers.Configuration{Version: "v1.33.4", DriverConfig: []byte(`{"delay": "50ms"}`)},
		Changed:       &drivers.Configuration{Version: "v1.34.3"},
		InvalidConfig: []byte(`{"delay": 5}`),
	}.Run(t)
}
