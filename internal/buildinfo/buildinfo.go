// Package buildinfo says which build of Slipway this is.
package buildinfo

import "runtime/debug"

// version is set by scripts/package.
var version string

// Version returns the release's version, else what Go recorded, else "dev".
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
