package main

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
)

// byScript is the floor: the processes of Slipway's own plans, with their files in place, each started as soon as what it needs answers.
func (b *bench) byScript(ctx context.Context) (figures, error) {
	return b.onBareHosts(ctx, "floor", func(h *bare) (got figures, _ error) {
		first := h.nodes[0]
		admin, err := h.keys.Cluster.Issue(pki.Subject{CommonName: "admin", Groups: []string{"system:masters"}, Client: true}, time.Now())
		for _, n := range h.nodes {
			err = errors.Join(err, n.write(ctx, n.plan.Files...))
		}
		config := h.reach(&rest.Config{
			Host:            "https://" + net.JoinHostPort(first.address, nodeconfig.APIPort),
			TLSClientConfig: rest.TLSClientConfig{CAData: []byte(h.keys.Cluster.Cert), CertData: []byte(admin.Cert), KeyData: []byte(admin.Key)},
		})
		if err := errors.Join(err, b.rest(ctx)); err != nil {
			return nil, err
		}
		start := func(n bareNode, names ...string) (err error) {
			for _, name := range names {
				err = errors.Join(err, n.start(ctx, name, n.commandOf(name)))
			}
			return err
		}

		clock := startClock()
		// The API server takes longer to come to its first dial than etcd does to listen.
		if err := start(first, nodeconfig.Etcd, nodeconfig.APIServer); err != nil {
			return nil, err
		}
		// What starts before the API server is ready backs off for longer than that takes.
		if err := awaitAPI(ctx, config); err != nil {
			return nil, err
		}
		var group errgroup.Group
		group.Go(func() error { return start(first, nodeconfig.ControllerManager, nodeconfig.Scheduler) })
		for _, n := range h.nodes {
			group.Go(func() error { return start(n, nodeconfig.Kubelet, nodeconfig.KubeProxy) })
		}
		group.Go(func() error { return h.applyDNS(ctx, config) })
		got, err = b.finish(ctx, clock, rest.CopyConfig(config), h.dir, len(h.nodes))
		return got, errors.Join(err, group.Wait())
	})
}
