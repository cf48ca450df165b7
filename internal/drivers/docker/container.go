package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	moby "github.com/moby/moby/client"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// container describes a machine's container, except for its image and address.
func (c config) container(m drivers.Machine) (moby.ContainerCreateOptions, error) {
	host := &container.HostConfig{
		Privileged: true, CgroupnsMode: container.CgroupnsModePrivate, RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyUnlessStopped},
		Tmpfs: map[string]string{"/run": "exec", "/tmp": "exec"}, PortBindings: network.PortMap{},
	}
	options := moby.ContainerCreateOptions{Name: machineName(m), HostConfig: host, Config: &container.Config{
		Hostname: m.Name, User: "0", Entrypoint: []string{program, "agent", "boot"}, StopSignal: "SIGKILL", ExposedPorts: network.PortSet{},
		// /var must be a volume, because overlayfs cannot be nested.
		Volumes: map[string]struct{}{"/var": {}},
		Labels:  map[string]string{labelMachine: label(m.Ref)},
	}}
	if c.Image != "" && c.BaseImage != "" {
		return options, errors.New("config: give image or baseImage, not both")
	}
	if _, err := os.Stat("/lib/modules"); err == nil {
		host.Binds = []string{"/lib/modules:/lib/modules:ro"}
	}
	for _, extra := range c.Mounts {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: extra.HostPath, Target: extra.ContainerPath, ReadOnly: extra.ReadOnly})
	}
	for i, mapping := range c.Ports {
		port, portErr := network.ParsePort(fmt.Sprintf("%d/%s", mapping.ContainerPort, strings.ToLower(cmp.Or(mapping.Protocol, "tcp"))))
		address, addressErr := netip.ParseAddr(cmp.Or(mapping.HostIP, "127.0.0.1"))
		if err := errors.Join(portErr, addressErr); err != nil {
			return options, fmt.Errorf("config.ports[%d]: %w", i, err)
		}
		publish(options, port, address, mapping.HostPort)
	}
	return options, nil
}

func publish(options moby.ContainerCreateOptions, port network.Port, address netip.Addr, hostPort int) {
	options.Config.ExposedPorts[port] = struct{}{}
	options.HostConfig.PortBindings[port] = append(options.HostConfig.PortBindings[port], network.PortBinding{HostIP: address, HostPort: strconv.Itoa(hostPort)})
}

func start(ctx context.Context, engine *moby.Client, id string, preload []string) error {
	for _, image := range preload {
		if _, err := ensureImage(ctx, engine, image); err != nil {
			return fmt.Errorf("config.preload: %w", err)
		}
	}
	if len(preload) > 0 {
		archive, err := engine.ImageSave(ctx, preload)
		if err != nil {
			return err
		}
		defer func() { _ = archive.Close() }()
		if _, err := engine.CopyToContainer(ctx, id, moby.CopyToContainerOptions{DestinationPath: agentapi.PreloadDir, Content: archive}); err != nil {
			return fmt.Errorf("copy the images into the container: %w", err)
		}
	}
	_, err := engine.ContainerStart(ctx, id, moby.ContainerStartOptions{})
	return err
}

func logTail(ctx context.Context, engine *moby.Client, id string) string {
	logs, err := engine.ContainerLogs(ctx, id, moby.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Tail: "5"})
	if err != nil {
		return err.Error()
	}
	defer func() { _ = logs.Close() }()
	var text strings.Builder
	_, _ = stdcopy.StdCopy(&text, &text, io.LimitReader(logs, 1<<16))
	return strings.TrimSpace(text.String())
}

// jobs maps the name of each background job to the channel that receives its error.
var jobs sync.Map

// inBackground starts work unless it is running, waits briefly for it, and reports its outcome once.
func (d *driver) inBackground(name string, work func(context.Context) error) (done bool, err error) {
	found, running := jobs.LoadOrStore(name, make(chan error, 1))
	outcome := found.(chan error)
	if !running {
		go func() {
			ctx, cancel := context.WithTimeout(d.life, 30*time.Minute)
			defer cancel()
			// A success need not be kept, because the next call sees its result in the Docker engine.
			if err := work(ctx); err != nil && d.life.Err() == nil {
				outcome <- err
				return
			}
			jobs.Delete(name)
			close(outcome)
		}()
	}
	select {
	case err := <-outcome:
		jobs.CompareAndDelete(name, found)
		return err == nil, err
	case <-time.After(time.Second):
		return false, nil
	}
}
