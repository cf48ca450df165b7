package validation

import (
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Host checks a defaulted Host.
func Host(host *v1.Host, _ *drivers.Registry) field.ErrorList {
	var p problems
	spec, path := host.Spec, field.NewPath("spec")
	checkLogin(&p, path, spec.SSHLogin)
	if spec.Bastion != nil {
		checkLogin(&p, path.Child("bastion"), *spec.Bastion)
	}
	if spec.CredentialSecret == "" {
		p.add(path.Child("credentialSecret"), "must name the Secret with the SSH key")
	}
	if address, _ := netip.ParseAddr(spec.InternalAddress); spec.InternalAddress != "" && !address.Is4() {
		p.add(path.Child("internalAddress"), fmt.Sprintf("%q is not an IPv4 address", spec.InternalAddress))
	}
	p.addAll(path.Child("zone"), spec.Zone, validation.IsValidLabelValue(spec.Zone))
	return p.sorted()
}

func checkLogin(p *problems, path *field.Path, login v1.SSHLogin) {
	if _, err := netip.ParseAddr(login.Address); err != nil && len(validation.IsDNS1123Subdomain(strings.ToLower(login.Address))) > 0 {
		p.add(path.Child("address"), "must be a DNS name or an IP address, without user or port")
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(login.HostKey)); err != nil && login.HostKey != "" && !strings.HasPrefix(login.HostKey, "SHA256:") {
		p.add(path.Child("hostKey"), "must be a public key, such as `ssh-ed25519 AAAA...`, or a SHA256: fingerprint")
	}
}
