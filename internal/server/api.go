package server

import (
	"context"
	"errors"
	"net"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server/api"
	"slipway.dev/slipway/internal/server/leader"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// API says where and how the REST API and the web UI are served. The server fills in Client, Agents and Leader.
type API struct {
	Listener net.Listener
	api.Options
}

// serveAPI starts the API, if it is enabled, on the leader and on standbys. It returns a function that stops it.
func (s *server) serveAPI(ctx context.Context, namespace string) (stop func(), err error) {
	if s.options.API == nil {
		return func() {}, nil
	}
	options := s.options.API.Options
	listener := s.options.API.Listener
	options.Client = s.options.Client
	options.Agents = s.agents
	options.Leader = func(ctx context.Context) string {
		if s.controllers.Load() != nil {
			return ""
		}
		host, _ := leader.Address(ctx, s.options.Client.Kube, namespace)
		if _, port, _ := net.SplitHostPort(listener.Addr().String()); host != "" {
			return net.JoinHostPort(host, port)
		}
		return ""
	}
	handler, err := api.New(ctx, options, namespace)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := handler.Serve(ctx, listener); ctx.Err() == nil {
			logrus.WithError(err).Error("The API has stopped")
		}
	}()
	logrus.Infof("The API and the web UI are on https://%s", listener.Addr())
	return func() { cancel(); <-ended }, nil
}

func (s *server) agents(context.Context) why.Agents {
	if c := s.controllers.Load(); c != nil {
		return c.Agent
	}
	return func(*v1.Machine) (agentapi.Agent, error) {
		return nil, errors.New("only the leading server reaches machines, and none answers just now")
	}
}

// Agent reaches a machine's agent, and never installs one.
func (c *Controllers) Agent(m *v1.Machine) (agentapi.Agent, error) {
	driver, err := c.Drivers.MachineDriver(m.Spec.Driver)
	if err != nil {
		return nil, err
	}
	return agentdial.Open(driver, driverargs.Machine(m, nil), func(string) (drivers.AgentBinary, error) {
		return drivers.AgentBinary{}, errors.New("its agent does not run")
	})
}
