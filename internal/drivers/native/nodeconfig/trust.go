package nodeconfig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
)

const (
	trustedDir = pkiDir + "/trusted"
	// certDirs includes the directories that Go reads by default. The system's bundle is read in any case.
	certDirs = trustedDir + ":/etc/ssl/certs:/etc/pki/tls/certs"
)

// egress gives the cluster's proxy and trusted CAs to the processes that make outbound connections.
func (b *builder) egress() {
	config := b.cluster.Config
	own := append(egress.Networks(b.node.Address), b.cluster.EndpointHost)
	route := egress.Of(config, own...)
	if route.IsZero() {
		return
	}
	// This is a file and not a field of the node config, so that an older agent accepts the node config too.
	text, _ := json.Marshal(agentapi.Egress{FormatVersion: agentapi.FormatVersion, Route: route})
	b.file(agentapi.EgressFile, 0o600, string(text))
	for i := range b.Processes {
		process := &b.Processes[i]
		variables := route.Variables()
		switch process.Name {
		case APIServer:
			// Only the API server connects to other nodes.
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

// useCompanyCA lets clients that trust only the company's root CA verify the API server.
// The company's key stays on the management server, and nothing on a node trusts the company's CA.
func (b *builder) useCompanyCA() {
	at := slices.IndexFunc(b.Processes, func(p agentapi.Process) bool { return p.Name == APIServer })
	if at < 0 || b.cluster.Config.Authority == nil {
		return
	}
	issuer := pki.Pair(*b.cluster.Config.Authority)
	path := pkiDir + "/apiserver.pem"
	if issuer.CanSignCAs() {
		serving := b.certificates[path]
		serving.crossSigner = &issuer
		b.certificates[path] = serving
		file := &b.Files[slices.IndexFunc(b.Files, func(f agentapi.File) bool { return f.Path == path })]
		file.Identity = fmt.Sprintf("%.12x", sha256.Sum256([]byte(file.Identity+issuer.Cert)))
		return
	}
	// This CA may sign only leaf certificates, or only some names, so it signs a second certificate for the names that people use.
	path = b.certificate("apiserver-public", issuer, pki.Subject{CommonName: "kube-apiserver", Hosts: b.cluster.Config.PublicNames(b.cluster.EndpointHost)})
	public := b.certificates[path]
	public.chain = issuer.Cert
	b.certificates[path] = public
	process := &b.Processes[at]
	process.Command = append(process.Command, "--tls-sni-cert-key="+path+","+path)
	process.Reads = append(process.Reads, path)
}
