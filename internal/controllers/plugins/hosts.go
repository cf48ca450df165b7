package plugins

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/pkg/drivers"
)

// hostKeeper is the part of the ssh driver that takes care of a host which another driver has made.
type hostKeeper interface {
	HasHost(ctx context.Context, m drivers.Machine, instance drivers.Instance) (bool, error)
	EnsureHost(ctx context.Context, m drivers.Machine, instance drivers.Instance, access drivers.SSHAccess) (drivers.Progress, error)
	DeleteHost(ctx context.Context, m drivers.Machine) error
}

// hosts is a plugin's machine driver, with the transport to its hosts' agents. The ssh or the join driver
// provides that transport. It does not go through the plugin, so nodes stay reachable while the plugin is down.
type hosts struct {
	machineProxy
	api      *client.Client
	registry *drivers.Registry
}

func (h *hosts) Supports(capability string) bool {
	if capability == "AgentDialer" || capability == "APIDialer" {
		return len(h.described.Access) > 0
	}
	return h.machineProxy.Supports(capability)
}

// mode is empty if the hosts cannot be reached at all.
func (h *hosts) mode(m drivers.Machine) drivers.AccessMode {
	var config struct {
		Access drivers.AccessMode `json:"access"`
	}
	modes := h.described.Access
	if json.Unmarshal(m.Config, &config) == nil && slices.Contains(modes, config.Access) {
		return config.Access
	}
	if len(modes) == 0 {
		return ""
	}
	return modes[0]
}

// transport returns the built-in driver that has the name of the machine's access mode.
func transport[T any](h *hosts, m drivers.Machine) (T, error) {
	driver, _ := h.registry.MachineDriver(string(h.mode(m)))
	found, ok := driver.(T)
	if !ok {
		return found, fmt.Errorf("this server has no way to reach the hosts of driver %s", h.described.Name)
	}
	return found, nil
}

func (h *hosts) joinTokens() jointoken.Store { return jointoken.Store{Secrets: h.api.Kube.CoreV1()} }

func (h *hosts) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	instance, err := h.machineProxy.Get(ctx, m)
	if err != nil || !instance.Progress.Done() || h.mode(m) != drivers.AccessSSH {
		return instance, err
	}
	ssh, err := transport[hostKeeper](h, m)
	if err != nil {
		return instance, err
	}
	registered, err := ssh.HasHost(ctx, m, instance)
	if !registered {
		instance.Progress = drivers.Wait(time.Second, "its SSH login")
	}
	return instance, err
}

func (h *hosts) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return h.step(ctx, m, h.machineProxy.Create)
}

func (h *hosts) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return h.step(ctx, m, h.machineProxy.Update)
}

func (h *hosts) step(
	ctx context.Context, m drivers.Machine, call func(context.Context, drivers.Machine) (drivers.Instance, error),
) (instance drivers.Instance, err error) {
	var secrets redact.Set
	if h.mode(m) == drivers.AccessJoin && m.ProviderID == "" {
		if m.JoinCommand, err = gateway.MachineCommand(ctx, h.api, m); err != nil {
			return instance, err
		}
		secrets.Add(m.JoinCommand)
	}
	instance, err = call(ctx, m)
	instance.Progress.WaitingFor = secrets.Text(instance.Progress.WaitingFor)
	if err != nil || !instance.Progress.Done() || h.mode(m) != drivers.AccessSSH {
		return instance, secrets.Error(err)
	}
	ssh, err := transport[hostKeeper](h, m)
	if err != nil {
		return instance, err
	}
	m.ProviderID = instance.ProviderID
	access, err := h.SSHAccess(ctx, m)
	if err == nil {
		instance.Progress, err = ssh.EnsureHost(ctx, m, instance, access)
	}
	if err != nil {
		// The instance exists, and would not be recorded if this returned an error.
		instance.Progress = drivers.Wait(5*time.Second, "its SSH login: "+err.Error())
	}
	return instance, nil
}

func (h *hosts) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	progress, err := h.machineProxy.Delete(ctx, m)
	if err != nil && !errors.Is(err, drivers.ErrNotFound) || err == nil && !progress.Done() {
		return progress, err
	}
	switch h.mode(m) {
	case drivers.AccessJoin:
		return drivers.Progress{}, h.joinTokens().Forget(ctx, m.Ref)
	case drivers.AccessSSH:
		ssh, err := transport[hostKeeper](h, m)
		if err != nil {
			return progress, err
		}
		return drivers.Progress{}, ssh.DeleteHost(ctx, m)
	}
	return drivers.Progress{}, nil
}

func (h *hosts) DialAgent(ctx context.Context, m drivers.Machine, agent drivers.AgentSource) (net.Conn, error) {
	dialer, err := transport[drivers.AgentDialer](h, m)
	if err != nil {
		return nil, err
	}
	return dialer.DialAgent(ctx, m, agent)
}

func (h *hosts) DialAPI(ctx context.Context, m drivers.Machine) (net.Conn, error) {
	dialer, err := transport[drivers.APIDialer](h, m)
	if err != nil {
		return nil, err
	}
	return dialer.DialAPI(ctx, m)
}
