package validation

import (
	"net/url"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func checkTrust(p *problems, path *field.Path, spec *v1.ClusterSpec) {
	if proxy := spec.Proxy; proxy != nil {
		if err := egress.CheckURL(proxy.URL); err != nil {
			p.add(path.Child("proxy", "url"), err.Error())
		}
		for i, entry := range proxy.NoProxy {
			if err := egress.CheckNoProxy(entry); err != nil {
				p.add(path.Child("proxy", "noProxy").Index(i), err.Error())
			}
		}
	}
	if spec.TrustedCAs != "" {
		if _, err := pki.ParseAll([]byte(spec.TrustedCAs)); err != nil {
			p.add(path.Child("trustedCAs"), err.Error())
		}
	}
	for i, addon := range spec.Addons {
		if addon.Chart != nil {
			checkChart(p, path.Child("addons").Index(i), addon)
		}
	}
}

// longestRelease is Helm's limit, which charts count on when they make names.
const longestRelease = 53

func checkChart(p *problems, path *field.Path, addon v1.Addon) {
	chart, at := addon.Chart, path.Child("chart")
	if len(addon.Name) > longestRelease {
		p.add(path.Child("name"), "names a Helm release, and so has at most 53 characters")
	}
	plain := func(text, scheme string) bool {
		parsed, err := url.Parse(text)
		return err == nil && parsed.Scheme == scheme && parsed.Hostname() != "" && parsed.User == nil && !strings.ContainsAny(text, "?#")
	}
	if chart.Repository != "" && !plain(chart.Repository, "https") && !plain(chart.Repository, "oci") {
		p.add(at.Child("repository"), "must be an https:// or oci:// URL with no password or query")
	}
	if chart.URL != "" && !plain(chart.URL, "https") {
		p.add(at.Child("url"), "must be an https:// URL with no password or query")
	}
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(chart.Version, "v")); err != nil && chart.Version != "" {
		p.add(at.Child("version"), "must be one version such as 1.18.2, and no range")
	}
	if chart.Secret != "" && chart.CredentialSecret != "" {
		p.add(at.Child("credentialSecret"), "has no use for a chart in a Secret")
	}
}
