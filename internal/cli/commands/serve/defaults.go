package serve

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/drivers/docker"
	sandboxdriver "slipway.dev/slipway/internal/drivers/sandbox"
	"slipway.dev/slipway/internal/security/dialpolicy"
)

// serverVariables returns the variables that give a server the chart's defaults, except for the drivers that are enabled.
// A variable that is set, even to nothing, takes the place of its default.
func serverVariables(enabled []string) (map[string]string, error) {
	for _, name := range enabled {
		if !slices.Contains(builtin.Optional(), name) {
			return nil, exit.Usage(fmt.Errorf("--enable-driver: %q is not one of %s", name, strings.Join(builtin.Optional(), ", ")))
		}
	}
	disabled := builtin.Optional()
	if _, set := os.LookupEnv(builtin.DisabledVariable); set {
		disabled = builtin.Disabled()
	}
	disabled = slices.DeleteFunc(disabled, func(name string) bool { return slices.Contains(enabled, name) })
	variables := map[string]string{builtin.DisabledVariable: strings.Join(disabled, ",")}
	if _, set := os.LookupEnv(dialpolicy.DenyVariable); set {
		return variables, nil
	}
	variables[dialpolicy.DenyVariable] = dialpolicy.DefaultDeny
	// The API servers of these drivers' clusters are on ports of this address.
	if slices.Contains(enabled, sandboxdriver.Name) || slices.Contains(enabled, docker.Name) {
		variables[dialpolicy.AllowVariable] = "127.0.0.1," + os.Getenv(dialpolicy.AllowVariable)
	}
	return variables, nil
}

// setVariables changes this process's environment, where all parts of the server read its policy, until restore is called.
func setVariables(variables map[string]string) (restore func(), err error) {
	before := map[string]string{}
	for name, value := range variables {
		if old, set := os.LookupEnv(name); set {
			before[name] = old
		}
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	return func() {
		for name := range variables {
			if old, set := before[name]; set {
				_ = os.Setenv(name, old)
			} else {
				_ = os.Unsetenv(name)
			}
		}
	}, nil
}
