package builtin

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/docker"
	"slipway.dev/slipway/pkg/drivers/local"
	"slipway.dev/slipway/pkg/drivers/sandbox"
	"slipway.dev/slipway/pkg/drivers/simulated"
)

// DisabledVariable lists the drivers that a server does not offer.
const DisabledVariable = "SLIPWAY_DISABLED_DRIVERS"

// optional are the drivers that give a tenant something of the server's own.
var optional = []string{docker.Name, local.Name, sandbox.Name, simulated.Name}

func disabled() []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(DisabledVariable), ",", " "))
}

// CheckDisabled refuses a mistyped name, which would leave a driver on.
func CheckDisabled() error {
	for _, name := range disabled() {
		if !slices.Contains(optional, name) {
			return fmt.Errorf("%s: %q is not one of %s", DisabledVariable, name, strings.Join(optional, ", "))
		}
	}
	return nil
}

// offer adds an optional driver unless it is disabled.
func offer[D interface{ Info() drivers.Info }](registry *drivers.Registry, add func(D), driver D) {
	if name := driver.Info().Name; slices.Contains(disabled(), name) {
		registry.MarkOff(name)
	} else {
		add(driver)
	}
}
