package target

import (
	"cmp"
	"os"
	"strings"

	"github.com/kballard/go-shellquote"

	"slipway.dev/slipway/internal/sys/home"
)

// Args returns the flags that make another slipway command reach the same management cluster.
func (f *Flags) Args() (args []string) {
	if f.Kubeconfig != "" {
		args = append(args, "--kubeconfig", f.Kubeconfig)
	}
	if f.Context != "" {
		args = append(args, "--context", f.Context)
	}
	return args
}

// Complete adds to a suggested slipway or kubectl command the flags that make it reach the same management cluster.
func (f *Flags) Complete(command string) string {
	reach := *f
	switch binary, _, _ := strings.Cut(command, " "); binary {
	case "slipway":
	case "kubectl":
		// kubectl knows neither SLIPWAY_KUBECONFIG nor the embedded plane.
		reach.Kubeconfig = cmp.Or(f.Kubeconfig, os.Getenv("SLIPWAY_KUBECONFIG"))
		if dir, err := home.Find(); err == nil && !f.Named() {
			reach.Kubeconfig = dir.Kubeconfig()
		}
	default:
		return command
	}
	for _, arg := range reach.Args() {
		command += " " + shellquote.Join(arg)
	}
	return command
}
