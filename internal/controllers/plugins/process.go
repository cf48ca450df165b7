package plugins

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	"slipway.dev/slipway/internal/pluginwire"
	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	"slipway.dev/slipway/pkg/drivers"
)

const startTimeout = 20 * time.Second

// description holds the descriptions of a plugin's drivers. Either may be nil.
type description struct{ engine, machine *pluginwire.Described }

// Process is a running plugin that speaks Slipway's protocol.
type Process struct {
	description
	os     *pluginproc.Process
	client *goplugin.Client
	conn   pluginwire.Connection
}

// Start runs a plugin by itself, with none of the server's limits and no restart. It must be closed.
func Start(ctx context.Context, path string) (*Process, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	sum, _, err := blobs.Sum(path)
	if err != nil {
		return nil, err
	}
	return start(ctx, pluginproc.Program{Name: filepath.Base(path), Path: path, SHA256: sum})
}

func start(ctx context.Context, program pluginproc.Program) (*Process, error) {
	child, err := pluginproc.New(program)
	if err != nil {
		return nil, err
	}
	p := &Process{os: child, client: goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig: pluginwire.Handshake, Plugins: pluginwire.Set(nil), AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		Cmd: child.Cmd, SkipHostEnv: true, AutoMTLS: true, StartTimeout: startTimeout,
		// At any other level go-plugin parses the plugin's lines, and panics on some.
		Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard}),
		Stderr: child.Log.Stream(), SyncStdout: child.Log.Stream(), SyncStderr: child.Log.Stream(),
		GRPCDialOptions: []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(pluginwire.MaxMessageBytes))},
	})}
	if err = child.Start(p.connect); err == nil {
		p.description, err = p.describe(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) connect() error {
	protocol, err := p.client.Client()
	if err != nil {
		// What follows the first line is advice to those who know go-plugin.
		first, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("it did not answer as a Slipway plugin for this machine does (%.300s)", strings.TrimRight(first, ": "))
	}
	connection, err := protocol.Dispense("driver")
	p.conn, _ = connection.(pluginwire.Connection)
	return err
}

func (p *Process) ask(ctx context.Context) (*pb.Description, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return pb.NewPluginClient(p.conn).Describe(ctx, &pb.DescribeRequest{})
}

func (p *Process) describe(ctx context.Context) (d description, err error) {
	reply, err := p.ask(ctx)
	if err != nil {
		return d, fmt.Errorf("it did not describe itself: %w", err)
	}
	var engineErr, machineErr error
	d.engine, engineErr = pluginwire.Info(reply.Engine)
	d.machine, machineErr = pluginwire.Info(reply.Machine)
	if err := errors.Join(engineErr, machineErr); err != nil {
		return d, err
	}
	return d, d.check()
}

func (d description) check() error {
	if d.engine == nil && d.machine == nil {
		return errors.New("it has neither an engine nor a machine driver")
	}
	for _, described := range []*pluginwire.Described{d.engine, d.machine} {
		if described != nil {
			if err := validation.Schemas(described.Info); err != nil {
				return err
			}
		}
	}
	return nil
}

// Engine returns the plugin's engine, or nil. Its calls pass on the drivers.Call of their context.
func (p *Process) Engine() drivers.Engine {
	if p.engine == nil {
		return nil
	}
	return &engineProxy{proxy{p.engine, p.direct}}
}

// Machine returns the plugin's machine driver, or nil. Its calls pass on the drivers.Call of their context.
func (p *Process) Machine() drivers.MachineDriver {
	if p.machine == nil {
		return nil
	}
	return &machineProxy{proxy{p.machine, p.direct}}
}

func (p *Process) direct(ctx context.Context, _ tenant, call func(context.Context, *Process) error) error {
	return call(ctx, p)
}

// Close stops the plugin.
func (p *Process) Close() {
	p.os.Close()
	// Kill waits for the output to close, which a child that has left the process group can delay forever.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		p.client.Kill()
	}()
	select {
	case <-ended:
	case <-time.After(5 * time.Second):
	}
}
