package e2e

import (
	"fmt"
	"strings"

	"slipway.dev/slipway/test/support/await"
)

// awaitAPIService requires that every node forwards connections to the API server's Service.
func (s *site) awaitAPIService() {
	s.t.Helper()
	address := s.kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
	for _, m := range s.machines("") {
		await.NilWithin(s.t, patience, func() error {
			if failure := s.on(m, fmt.Sprintf("timeout 2 bash -c ': </dev/tcp/%s/443' || echo unreachable", address)); failure != "" {
				return fmt.Errorf("%s: %s", m.Name, failure)
			}
			return nil
		})
	}
}

// restartKubeProxyBesideAnEmptyChain leaves the rules as a kube-proxy does that stops just after an endpoint has gone.
func (s *site) restartKubeProxyBesideAnEmptyChain() {
	const chain = `$(nft list chains ip | grep -o 'endpoint-[A-Z0-9]*-default/kubernetes/[^ ]*')`
	worker := s.machines("dev-workers")[0]
	s.on(worker, fmt.Sprintf("nft flush chain ip kube-proxy %s; kill -KILL %d", chain, s.processes()[worker.Name+"/kube-proxy"]))
	s.awaitAPIService()
}

func (s *site) restoreWithoutRestartingKubeProxy() {
	before := s.processes()
	s.slipway("snapshot", "create", "dev", "first")
	s.slipway("snapshot", "restore", "dev", "first", "--yes")
	s.awaitAPIService()
	after := s.processes()
	for name, pid := range before {
		if strings.HasSuffix(name, "/kube-proxy") && after[name] != pid {
			s.t.Errorf("%s has restarted", name)
		}
	}
}
