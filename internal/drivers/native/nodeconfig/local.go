package nodeconfig

import (
	"errors"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
)

// AdminKubeconfig makes, from the plan of a control-plane machine, an administrator's kubeconfig for use on that machine.
func AdminKubeconfig(plan agentapi.NodeConfig, lifetime time.Duration, now time.Time) ([]byte, error) {
	files := map[string]string{}
	for _, file := range plan.Files {
		files[file.Path] = string(file.Content)
	}
	// The first of the trusted authorities is the one in use.
	authority := pki.Pair{Cert: files[caFile], Key: files[pkiDir+"/ca.key"]}
	if authority.Key == "" {
		return nil, errors.New("only a control-plane machine has the key to make one")
	}
	pair, err := authority.Issue(pki.Subject{CommonName: "slipway-node-root", Groups: []string{"system:masters"}, Client: true, Lifetime: lifetime}, now)
	if err != nil {
		return nil, err
	}
	return pki.Kubeconfig("root", pair, authority.Cert, pki.Server{Name: "local", URL: "https://" + agentapi.LocalAPI})
}

// OwnPeerURL returns where the etcd member of a plan is reached by the others.
func OwnPeerURL(plan agentapi.NodeConfig) string {
	for _, process := range plan.Processes {
		for _, arg := range slices.Concat(process.Command, process.StartArgs) {
			if url, ok := strings.CutPrefix(arg, "--initial-advertise-peer-urls="); ok && process.Name == Etcd {
				return url
			}
		}
	}
	return ""
}
