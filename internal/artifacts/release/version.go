// Package release keeps the binaries and images of each Kubernetes version in a content-addressed cache,
// and fills that cache from upstream, conda-forge, a mirror, a registry, a directory or a bundle.
package release

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// DefaultVersion is the default of the kubernetes-version setting.
const DefaultVersion = "v1.34.3"

// The range of minor versions whose flags and configuration files the node configs support.
const (
	oldestMinor = 32
	newestMinor = 35
)

var versionForm = regexp.MustCompile(`^v?(0|[1-9][0-9]{0,3})\.(0|[1-9][0-9]{0,3})\.(0|[1-9][0-9]{0,3})$`)

// NormalizeVersion returns a Kubernetes version with its leading v.
func NormalizeVersion(text string) (string, error) {
	if !versionForm.MatchString(text) {
		return "", fmt.Errorf("%q is not a Kubernetes version; give all three numbers, as in %s", text, DefaultVersion)
	}
	return "v" + strings.TrimPrefix(text, "v"), nil
}

// SupportedVersion is NormalizeVersion for the versions that Slipway can install.
func SupportedVersion(text string) (string, error) {
	normal, err := NormalizeVersion(text)
	if err != nil {
		return "", err
	}
	if v := version.MustParseSemantic(normal); v.Major() != 1 || v.Minor() < oldestMinor || v.Minor() > newestMinor {
		return "", fmt.Errorf("unknown version %s: Slipway installs Kubernetes v1.%d to v1.%d", normal, oldestMinor, newestMinor)
	}
	return normal, nil
}

// waypoints are the patch versions that an upgrade uses when it passes through a minor version.
var waypoints = map[uint]string{33: "v1.33.4", 34: "v1.34.3"}

// NextHop returns the version that an upgrade goes to next: the wanted one, unless that would skip a minor version.
func NextHop(running, wanted string) string {
	from, fromErr := version.ParseSemantic(running)
	to, toErr := version.ParseSemantic(wanted)
	if fromErr != nil || toErr != nil || to.Minor() <= from.Minor()+1 {
		return wanted
	}
	return cmp.Or(waypoints[from.Minor()+1], wanted)
}
