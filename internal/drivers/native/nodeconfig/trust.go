package nodeconfig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	trustedDir = pkiDir + "/trusted"
	// certDirs keeps the directories that Go would read by itself. The system's bundle is read in any case.
	certDirs = trustedDir + ":/etc/ssl/certs:/etc/pki/tls/certs"
)

// egress gives the cluster's proxy and authorities to the programs that dial out.
func (b *builder) egress() {
	config, own := b.cluster.Config, append(egress.Networks(b.node.Address), b.cluster.EndpointHost)
	route := egress.Of(config, own...)
	if route.IsZero() {
		return
	}
	// The agent reads a file, and no field of the plan, so that an older agent takes the plan too.
	text, _ := json.Marshal(agentapi.Egress{FormatVersion: agentapi.FormatVersion, Route: route})
	b.file(agentapi.EgressFile, 0o600, string(text))
	for i := range b.Processes {
		process, variables := &b.Processes[i], route.Variables()
		switch process.Name {
		case APIServer:
			// It alone dials other nodes.
			variables = egress.Of(config, slices.Concat(own, b.cluster.NodeNetworks)...).Variables()
		case Containerd, Kubelet:
		default:
			continue
		}
		if route.CAs != "" {
			variables = append(variables, "SSL_CERT_DIR="+certDirs)
			process.Reads = append(process.Reads, b.file(trustedDir+"/ca.crt", 0o644, route.CAs))
		}
		for _, variable := range variables {
			name, _, _ := strings.Cut(variable, "=")
			if !slices.ContainsFunc(process.Env, func(given string) bool { return strings.HasPrefix(strings.ToUpper(given), name+"=") }) {
				process.Env = append(process.Env, variable)
			}
		}
	}
}

// PublicNames lists the DNS names by which people reach a cluster's API servers.
func PublicNames(config drivers.Configuration, endpointHost string) []string {
	return slices.DeleteFunc(append(slices.Clone(config.ExtraSANs), endpointHost), func(name string) bool {
		return net.ParseIP(name) != nil || !strings.Contains(name, ".") || strings.HasPrefix(name, "kubernetes.default")
	})
}

// underIssuer makes the API server one that the company's root is enough to trust. The
// company's key stays with the server, and nothing on a node comes to trust its authority.
func (b *builder) underIssuer() {
	at := slices.IndexFunc(b.Processes, func(p agentapi.Process) bool { return p.Name == APIServer })
	if at < 0 || b.cluster.Config.Authority == nil {
		return
	}
	issuer, path := pki.Pair(*b.cluster.Config.Authority), pkiDir+"/apiserver.pem"
	if issuer.Endorses() {
		serving := b.certificates[path]
		serving.endorser = &issuer
		b.certificates[path] = serving
		file := &b.Files[slices.IndexFunc(b.Files, func(f agentapi.File) bool { return f.Path == path })]
		file.Identity = fmt.Sprintf("%.12x", sha256.Sum256([]byte(file.Identity+issuer.Cert)))
		return
	}
	// It may sign only servers, or only some names, so it signs a second certificate for the names that people use.
	path = b.certificate("apiserver-public", issuer, pki.Subject{CommonName: "kube-apiserver", Hosts: PublicNames(b.cluster.Config, b.cluster.EndpointHost)})
	public, process := b.certificates[path], &b.Processes[at]
	public.chain = issuer.Cert
	b.certificates[path] = public
	process.Command, process.Reads = append(process.Command, "--tls-sni-cert-key="+path+","+path), append(process.Reads, path)
}
