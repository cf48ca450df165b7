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

// addresses returns the address that hosts connect to, which is empty while the gateway is disabled, and the listen address.
func addresses(resources settings.Resources) (address, listen string) {
	address = settings.JoinAddress.Get(resources)
	_, port, _ := net.SplitHostPort(address)
	return address, cmp.Or(settings.JoinListen.Get(resources), ":"+port)
}

// Relay runs in place of the gateway on a standby server. It forwards each TCP connection to the same port on the leader.
// It returns when ctx is canceled and the port is free.
func Relay(ctx context.Context, api *client.Client, leader func() string) {
	relay := &balancer.Balancer{}
	// open is the address that the relay listens on, and shut stops it.
	open, shut := "", func() {}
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
		relay.Set(backends, nil)
		if listen == open {
			return
		}
		shut()
		open, shut = "", func() {}
		if listen == "" {
			return
		}
		listener, err := net.Listen("tcp", listen)
		if err != nil {
			logrus.WithError(err).Warn("Cannot forward connections from joining hosts to the leader")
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
