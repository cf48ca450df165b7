package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Agents connects to machines' agents from this process. Machines that joined with a token can be reached only by the server.
func (t *Target) Agents(ctx context.Context) why.Agents {
	dir, dirErr := home.Find()
	registry, listErr := service.Drivers(ctx, t.Client, dir)
	return func(m *v1.Machine) (agentapi.Agent, error) {
		driver, err := registry.MachineDriver(m.Spec.Driver)
		switch {
		case err != nil || dirErr != nil:
			return nil, cmp.Or(dirErr, listErr, err)
		case m.Spec.Driver == join.Name:
			return nil, errors.New("only the server reaches a machine that has joined by a token; root on it has `slipway node`")
		case driver.Info().Local:
			if _, err := driver.Get(ctx, driverargs.Machine(m, nil)); err != nil && !t.Embedded {
				return nil, fmt.Errorf("%w; run this where the server runs, with its SLIPWAY_HOME", err)
			}
		}
		return agentdial.Open(driver, driverargs.Machine(m, nil), func(string) (drivers.AgentBinary, error) {
			return drivers.AgentBinary{}, errors.New("its agent does not run")
		})
	}
}
