package e2e

import (
	"fmt"
	"testing"

	"slipway.dev/slipway/internal/testing/sshhosts"
)

// inventory lists all that a node could leave on a server.
const inventory = `find / -xdev ! -path '/proc/*' ! -path '/usr/*' ! -type d | sort; ls /sys/class/net; cut -d' ' -f2 /proc/mounts | grep -v '^/run/netns$'
nft list ruleset | grep -iE 'kube|slipway|cni' || true; cat /proc/[0-9]*/comm | grep -vxE 'sshd|sh|cat|grep|exe|sudo' || true`

func TestAClusterOnOwnHostsOverSSHLeavesThemCleanAndReusable(t *testing.T) {
	s := newSite(t)
	servers := sshhosts.New(t)
	plane, far, shared := servers.Add("plane", "a"), servers.Add("far", "c"), servers.Add("shared", "a")
	hosts, bastion := []sshhosts.Host{plane, far, shared}, plane.Expose("22")
	host := func(name, role, spec string) string {
		return fmt.Sprintf("{apiVersion: slipway.dev/v1, kind: Host, metadata: {name: %s, labels: {for: %s}}, spec: {credentialSecret: key, %s}}", name, role, spec)
	}
	resources := []string{
		fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: key}, type: slipway.dev/ssh, stringData: {privateKey: %q, passphrase: %q}}", servers.PrivateKey, sshhosts.Passphrase),
		host("plane", "control", fmt.Sprint("address: 127.0.0.1, port: ", bastion)),
		host("far", "work", fmt.Sprintf("address: %s, zone: far, bastion: {address: 127.0.0.1, port: %d, user: ops}", far.Address, bastion)),
		host("shared", "work", fmt.Sprint("address: 127.0.0.1, user: ops, port: ", shared.Expose("22"))),
	}
	spec := fmt.Sprintf(`endpoint: {host: 127.0.0.1, port: %d}
controlPlane: {machine: {driver: ssh, config: {host: plane}}}
pools: [{name: w, replicas: 2, machine: {driver: ssh, config: {selector: {for: work}}}}]`, plane.Expose("6443"))
	before := map[string]string{}
	for _, h := range hosts {
		before[h.Address] = h.Run("mkdir /srv; echo precious >/srv/data; " + inventory)
	}
	for round := range 2 {
		s.up(spec, resources...)
		if s.slipway("check", "dev"); round == 0 {
			s.must(far.Stop(t.Context()))
			_, err := far.Start(t.Context())
			s.must(err)
			s.slipway("check", "dev", "--timeout", patience.String())
			s.create(keeper)
			s.awaitOutput("keeper is up", "logs", "keeper")
			s.kubectl("delete", "pod", "keeper")
		}
		for _, h := range hosts {
			h.Run("rm -rf /var/lib/keeper; mkdir -p /var/lib/kubelet/pods/x/volume; mount --bind /srv /var/lib/kubelet/pods/x/volume")
		}
		s.slipway("delete", "cluster", "dev", "--timeout", patience.String())
		for _, h := range hosts {
			if after := h.Run(inventory); after != before[h.Address] {
				t.Fatalf("%s had\n%s\nand has\n%s", h.ID(), before[h.Address], after)
			}
		}
	}
}
