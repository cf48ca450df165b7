package nodeconfig

import (
	"errors"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
)

// AdminKubeconfig creates an administrator's kubeconfig for use on a control-plane machine, from that machine's node config.
func AdminKubeconfig(config agentapi.NodeConfig, lifetime time.Duration, now time.Time) ([]byte, error) {
	files := map[string]string{}
	for _, file := range config.Files {
		files[file.Path] = string(file.Content)
	}
	// The first CA in the bundle is the one that signs.
	authority := pki.Pair{Cert: files[caFile], Key: files[pkiDir+"/ca.key"]}
	if authority.Key == "" {
		return nil, errors.New("only a control-plane machine has the CA key that is needed to create a kubeconfig")
	}
	pair, err := authority.Issue(pki.Subject{CommonName: "slipway-node-root", Groups: []string{"system:masters"}, Client: true, Lifetime: lifetime}, now)
	if err != nil {
		return nil, err
	}
	return pki.Kubeconfig("root", pair, authority.Cert, pki.Server{Name: "local", URL: "https://" + agentapi.LocalAPI})
}

// OwnPeerURL returns the peer URL of the etcd member in a node config.
func OwnPeerURL(config agentapi.NodeConfig) string {
	for _, process := range config.Processes {
		for _, arg := range slices.Concat(process.Command, process.StartArgs) {
			if url, ok := strings.CutPrefix(arg, "--initial-advertise-peer-urls="); ok && process.Name == Etcd {
				return url
			}
		}
	}
	return ""
}
