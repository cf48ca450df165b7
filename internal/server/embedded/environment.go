package embedded

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/internal/sys/home"
)

// commandLineOnly lists the variables that the server neither gets nor stores for the next boot.
var commandLineOnly = []string{"SLIPWAY_HOME", "SLIPWAY_KUBECONFIG", "SLIPWAY_SSH_PASSPHRASE", "SLIPWAY_API_TOKEN"}

// environment returns the variables that the server inherits from this process: Slipway's own, and those that downloads need.
func environment(dir home.Dir) []string {
	kept := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		if slices.Contains(commandLineOnly, name) {
			return true
		}
		return name != "HOME" && name != "GOCOVERDIR" && !strings.HasSuffix(name, "_PROXY") &&
			!slices.ContainsFunc([]string{"SLIPWAY_", "SSL_CERT_", "DOCKER_", "MAMBA", "CONDA", "XDG_CACHE_"}, func(prefix string) bool {
				return strings.HasPrefix(name, prefix)
			})
	})
	return slices.Sorted(slices.Values(append(kept, "SLIPWAY_HOME="+string(dir))))
}

// serverEnvironment offers all drivers and lets the server dial loopback, unless the user has said otherwise.
// The embedded management plane has one user, who owns this machine, and its clusters are on loopback.
func serverEnvironment(dir home.Dir) []string {
	variables := environment(dir)
	for name, value := range map[string]string{builtin.DisabledVariable: "", dialpolicy.DenyVariable: "link-local"} {
		if _, set := os.LookupEnv(name); !set {
			variables = append(variables, name+"="+value)
		}
	}
	return slices.Sorted(slices.Values(variables))
}

func environmentDigest(dir home.Dir) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", environment(dir))))
}
