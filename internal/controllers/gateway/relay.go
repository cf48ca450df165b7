package gateway

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/pkg/settings"
)

// addresses returns where hosts reach the gateway, which is empty while it is shut, and where it listens.
func addresses(resources settings.Resources) (address, listen string) {
	address = settings.JoinAddress.Get(resources)
	_, port, _ := net.SplitHostPort(address)
	return address, cmp.Or(settings.JoinListen.Get(resources), ":"+port)
}

// Relay is the gateway of a server that stands by: it passes each connection, unread, to the
// same port at the leader's address. When it returns, ctx has ended and the port is free.
func Relay(ctx context.Context, api *client.Client, leader func() string) {
	relay, open, shut := &balancer.Balancer{}, "", func() {}
	defer func() { shut() }()
	wait.UntilWithContext(ctx, func(round context.Context) {
		list, err := api.Settings().List(round, metav1.ListOptions{ResourceVersion: "0"})
		if err != nil {
			return
		}
		values := map[string]string{}
		for _, setting := range list.Items {
			values[setting.Name] = setting.Spec.Value
		}
		address, listen := addresses(func(name string) string { return values[name] })
		var backends []string
		if _, port, _ := net.SplitHostPort(listen); address == "" {
			listen = ""
		} else if host := leader(); host != "" {
			backends = append(backends, net.JoinHostPort(host, port))
		}
		if relay.Set(backends, nil); listen == open {
			return
		}
		shut()
		if open, shut = "", func() {}; listen == "" {
			return
		}
		listener, err := net.Listen("tcp", listen)
		if err != nil {
			logrus.WithError(err).Warn("Hosts that reach this server are not passed on to the leader")
			return
		}
		serving, end := context.WithCancel(ctx)
		ended := make(chan struct{})
		open, shut = listen, func() { end(); <-ended }
		go func() {
			defer close(ended)
			relay.Serve(serving, listener)
		}()
	}, time.Second)
}
