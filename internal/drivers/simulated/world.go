package simulated

import (
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/pkg/drivers"
)

// WorldOf returns the world of a registry's simulated machine driver, in which tests inspect state and inject faults.
// It returns nil if that driver is disabled or has been wrapped.
func WorldOf(registry *drivers.Registry) *simulation.World {
	driver, _ := registry.MachineDriver(Name)
	own, _ := driver.(machines)
	return own.world
}
