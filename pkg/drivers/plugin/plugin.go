// Package plugin makes a program of a driver. A plugin implements the same interfaces as a built-in driver,
// and its main function is one call:
//
//	func main() { plugin.Serve(plugin.Drivers{Engine: newEngine()}) }
//
// Of the optional interfaces, Planner, Operator, Snapshotter, SSHProvider, Infrastructure, Zoner and Lister reach the server.
//
// The protocol does not carry CredentialType, Ranges and Local of Info; OwnEndpoint of Request; Budget, Group,
// Bootstrap and Credential of Member; WaitingFor of Observation; or Versions of MemberHealth. A ProcessError
// arrives as its text.
package plugin

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/internal/pluginwire"
	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	"slipway.dev/slipway/pkg/drivers"
)

// Drivers are what a plugin has: one of them, or both.
type Drivers struct {
	Engine  drivers.Engine
	Machine drivers.MachineDriver
}

// Serve answers the server that started this program, until that stops it or is gone. Started by anything else, it says so and exits.
func Serve(d Drivers) {
	if os.Getenv(pluginwire.Handshake.MagicCookieKey) != pluginwire.Handshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "This is a driver plugin, which Slipway runs. Register it with: slipway driver add %s\n", os.Args[0])
		os.Exit(2)
	}
	logrus.SetFormatter(&logrus.JSONFormatter{DisableTimestamp: true})
	go endWith(os.Getppid())
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: pluginwire.Handshake, Plugins: pluginwire.Set(d.register), Logger: hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(pluginwire.MaxMessageBytes))...)
		},
	})
}

// endWith is for systems whose kernel does not end a child with its parent.
func endWith(parent int) {
	for range time.Tick(time.Second) {
		if os.Getppid() != parent {
			os.Exit(1)
		}
	}
}

func (d Drivers) register(server *grpc.Server) {
	description := &pb.Description{}
	if d.Engine != nil {
		description.Engine = pluginwire.PackInfo(d.Engine)
		pb.RegisterEngineServer(server, &engineServer{engine: d.Engine})
	}
	if d.Machine != nil {
		description.Machine = pluginwire.PackInfo(d.Machine)
		pb.RegisterMachineDriverServer(server, &machineServer{driver: d.Machine})
	}
	pb.RegisterPluginServer(server, &describer{description: description})
}

type describer struct {
	pb.UnimplementedPluginServer
	description *pb.Description
}

func (d *describer) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	return d.description, nil
}

// serve makes one call to a driver, as the interface that has it. A panic fails that call alone.
func serve[Interface, Reply any](ctx context.Context, driver drivers.Driver, call *pb.Call, about *pb.Ref, run func(context.Context, Interface) Reply) (reply Reply, err error) {
	able, ok := drivers.As[Interface](driver)
	if !ok {
		return reply, status.Error(codes.Unimplemented, "the driver does not have that capability")
	}
	log := logrus.NewEntry(logrus.StandardLogger())
	if about != nil {
		log = log.WithField("for", about.Namespace+"/"+about.Name)
	}
	defer func() {
		if cause := recover(); cause != nil {
			log.Errorf("panic: %v\n%s", cause, debug.Stack())
			err = status.Errorf(codes.Internal, "the driver panicked: %v", cause)
		}
	}()
	return run(drivers.WithLog(pluginwire.WithCall(ctx, call), log), able), nil
}
