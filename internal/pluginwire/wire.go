// Package pluginwire converts between the values of the driver interfaces and the messages of the plugin protocol, for both ends.
// A plugin's reply is untrusted. The functions that read one also check it, so an invalid reply fails its call and reaches no resource.
package pluginwire

import (
	"context"

	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Handshake tells a plugin that Slipway has started it, and with which version of the protocol.
var Handshake = goplugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "SLIPWAY_PLUGIN", MagicCookieValue: "driver"}

// Set returns the go-plugin set for either end. A plugin passes register. The server passes nil, and is dispensed a Connection.
func Set(register func(*grpc.Server)) goplugin.PluginSet {
	return goplugin.PluginSet{"driver": &services{register: register}}
}

type services struct {
	goplugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s *services) GRPCServer(_ *goplugin.GRPCBroker, server *grpc.Server) error {
	s.register(server)
	return nil
}

// Connection is the server's connection to a plugin.
type Connection struct {
	*grpc.ClientConn
	// Exited is closed once the plugin's process has ended.
	Exited <-chan struct{}
}

func (*services) GRPCClient(life context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return Connection{conn, life.Done()}, nil
}

func packRef(r drivers.Ref) *pb.Ref { return &pb.Ref{Namespace: r.Namespace, Name: r.Name, Id: r.ID} }

func ref(r *pb.Ref) drivers.Ref {
	return drivers.Ref{Namespace: r.GetNamespace(), Name: r.GetName(), ID: r.GetId()}
}

func packAddress(a v1.Address) *pb.Address {
	return &pb.Address{Type: string(a.Type), Address: a.Address}
}

func address(a *pb.Address) v1.Address {
	return v1.Address{Type: corev1.NodeAddressType(a.GetType()), Address: a.GetAddress()}
}

// PackCall packs the context's drivers.Call, and the call's credential.
func PackCall(ctx context.Context, credential drivers.Credential) *pb.Call {
	call := drivers.CallOf(ctx)
	return &pb.Call{Credential: credential, Endpoint: call.Endpoint, ServerIdentity: call.ServerIdentity, Environment: call.Environment}
}

// WithCall returns the context that a driver gets for a call.
func WithCall(ctx context.Context, call *pb.Call) context.Context {
	return drivers.WithCall(ctx, drivers.Call{Endpoint: call.GetEndpoint(), ServerIdentity: call.GetServerIdentity(), Environment: call.GetEnvironment()})
}
