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

// byScript measures the lower bound. It runs the processes of Slipway's own node configs, with their files already in place, and starts
// each as soon as its dependencies respond.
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
		// etcd starts listening before the API server makes its first connection.
		if err := start(first, nodeconfig.Etcd, nodeconfig.APIServer); err != nil {
			return nil, err
		}
		// A process that starts before the API server is ready backs off for longer than it would have had to wait.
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
