package embedded

import (
	"context"
	"os"
	"strings"

	"slipway.dev/slipway/internal/sys/statefile"
)

// environmentFile has the variables of the last start. They may hold a proxy's password, so they are not in the unit file.
const environmentFile = "environment.json"

func (p Plane) saveEnvironment() error {
	return statefile.Write(p.path(environmentFile), formatVersion, append(environment(p.Home), "PATH="+os.Getenv("PATH")))
}

// Resume starts the management plane as it was last started: with the same binaries, and with that start's variables in place
// of this process's. systemd runs it at boot.
func (p Plane) Resume(ctx context.Context) error {
	unlock, err := p.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	state, err := p.State()
	if err != nil {
		return err
	}
	variables, err := statefile.Read[[]string](p.path(environmentFile), formatVersion)
	if err != nil {
		return err
	}
	os.Clearenv()
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return p.Start(ctx, state.Version, state.Programs, func(string) {})
}
