package builtin

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/docker"
	"slipway.dev/slipway/internal/drivers/local"
	"slipway.dev/slipway/internal/drivers/sandbox"
	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/pkg/drivers"
)

// DisabledVariable lists the drivers that a server does not offer.
const DisabledVariable = "SLIPWAY_DISABLED_DRIVERS"

// Optional returns the drivers that give a tenant access to the server's own machine or cluster.
func Optional() []string { return []string{docker.Name, local.Name, sandbox.Name, simulated.Name} }

// Disabled returns those that the environment switches off.
func Disabled() []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(DisabledVariable), ",", " "))
}

// CheckDisabled refuses a mistyped name, which would leave a driver on.
func CheckDisabled() error {
	for _, name := range Disabled() {
		if !slices.Contains(Optional(), name) {
			return fmt.Errorf("%s: %q is not one of %s", DisabledVariable, name, strings.Join(Optional(), ", "))
		}
	}
	return nil
}

// offer adds an optional driver unless it is disabled.
func offer[D interface{ Info() drivers.Info }](registry *drivers.Registry, add func(D), driver D) {
	if name := driver.Info().Name; slices.Contains(Disabled(), name) {
		registry.MarkOff(name)
	} else {
		add(driver)
	}
}
