package target

import (
	"cmp"
	"os"
	"strings"

	"github.com/kballard/go-shellquote"

	"slipway.dev/slipway/internal/sys/home"
)

// Complete adds to a suggested slipway or kubectl command the flags that make it reach the same management cluster.
func (f *Flags) Complete(command string) string {
	kubeconfig := f.Kubeconfig
	switch binary, _, _ := strings.Cut(command, " "); binary {
	case "slipway":
	case "kubectl":
		// kubectl knows neither SLIPWAY_KUBECONFIG nor the embedded plane.
		kubeconfig = cmp.Or(kubeconfig, os.Getenv("SLIPWAY_KUBECONFIG"))
		if dir, err := home.Find(); err == nil && !f.Named() {
			kubeconfig = dir.Kubeconfig()
		}
	default:
		return command
	}
	if kubeconfig != "" {
		command += " " + shellquote.Join("--kubeconfig", kubeconfig)
	}
	if f.Context != "" {
		command += " " + shellquote.Join("--context", f.Context)
	}
	return command
}
