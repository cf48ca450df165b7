// Package buildinfo reports the version of a Slipway binary.
package buildinfo

import (
	"cmp"
	"debug/buildinfo"
	"regexp"
	"runtime/debug"
)

// version is set by scripts/package.
var version string

// Version returns the release's version, else what Go recorded, else "dev".
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return recorded(info)
	}
	return cmp.Or(version, "dev")
}

func recorded(info *debug.BuildInfo) string {
	if info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "dev"
	}
	return info.Main.Version
}

var linked = regexp.MustCompile(`buildinfo\.version=(\S+)`)

// VersionOf returns the Version of another Slipway binary, which may be for another architecture.
func VersionOf(program string) (string, bool) {
	info, err := buildinfo.ReadFile(program)
	if err != nil || info.Path != "slipway.dev/slipway" {
		return "", false
	}
	for _, setting := range info.Settings {
		if found := linked.FindStringSubmatch(setting.Value); found != nil {
			return found[1], true
		}
	}
	return recorded(info), true
}
