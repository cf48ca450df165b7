// Package pluginwire turns the driver interfaces' values into the plugin protocol's messages and back, for both ends.
// What reads a plugin's reply also checks it, so that nonsense is that call's error and reaches no resource.
package pluginwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Handshake tells a plugin that Slipway has started it, and which protocol that speaks.
var Handshake = goplugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "SLIPWAY_PLUGIN", MagicCookieValue: "driver"}

// The limits of the protocol.
const (
	// MaxMessageBytes bounds a request and a reply.
	MaxMessageBytes = 16 << 20
	maxStateBytes   = 4 << 20
	maxText         = 2000
	maxWord         = 253
	maxItems        = 10000
	maxWarnings     = 10
	// A plugin is asked again neither in a tight loop nor never.
	shortestWait = 50 * time.Millisecond
	longestWait  = 10 * time.Minute
)

// Set is the go-plugin set of both ends. register is the plugin's, and the server's end is handed a Connection.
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

// Connection is the server's end.
type Connection struct {
	*grpc.ClientConn
	// Exited is closed once the plugin's process has ended.
	Exited <-chan struct{}
}

func (*services) GRPCClient(life context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return Connection{conn, life.Done()}, nil
}

func nonsense(format string, values ...string) error {
	for _, value := range values {
		format = strings.Replace(format, "%q", fmt.Sprintf("%.80q", value), 1)
	}
	return errors.New("the plugin's reply makes no sense: " + format)
}

func clip(text string, length int) string {
	return strings.ToValidUTF8(text[:min(len(text), length)], "")
}

// valid is for a plugin's text, since a message with other than UTF-8 cannot be sent.
func valid(text string) string { return strings.ToValidUTF8(text, "?") }

func each[From, To any](list []From, convert func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func eachValue[From, To any](all map[string]From, convert func(From) To) map[string]To {
	if len(all) == 0 {
		return nil
	}
	converted := make(map[string]To, len(all))
	for key, item := range all {
		converted[key] = convert(item)
	}
	return converted
}

// Words converts between lists of types that are strings.
func Words[To, From ~string](list []From) []To {
	return each(list, func(word From) To { return To(word) })
}

func wait(milliseconds int64) time.Duration {
	if milliseconds <= 0 {
		return 0
	}
	return max(time.Duration(min(milliseconds, longestWait.Milliseconds()))*time.Millisecond, shortestWait)
}

// kinds is in the order in which callers test for them.
var kinds = []struct {
	wire pb.Error_Kind
	err  error
}{
	{pb.Error_KIND_INVALID_CONFIG, drivers.ErrInvalidConfig},
	{pb.Error_KIND_ALREADY_EXISTS, drivers.ErrAlreadyExists},
	{pb.Error_KIND_NOT_FOUND, drivers.ErrNotFound},
}

// PackError returns nil for nil.
func PackError(err error) *pb.Error {
	if err == nil {
		return nil
	}
	packed := &pb.Error{Message: valid(err.Error())}
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		packed.Kind, packed.RetryAfterMs = pb.Error_KIND_RETRY_AFTER, later.After.Milliseconds()
		return packed
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			packed.Kind = kind.wire
			break
		}
	}
	return packed
}

type typedError struct {
	text string
	kind error
}

func (e *typedError) Error() string { return e.text }
func (e *typedError) Unwrap() error { return e.kind }

// Error takes a kind that it does not know for transient.
func Error(packed *pb.Error) error {
	if packed == nil {
		return nil
	}
	// The text is cut well beyond what is shown, so that no part of a secret is left where its whole would be masked.
	err := &typedError{text: cmp.Or(clip(packed.Message, 32*maxText), "the plugin failed, and did not say why")}
	if packed.Kind == pb.Error_KIND_RETRY_AFTER {
		return drivers.RetryAfter(cmp.Or(wait(packed.RetryAfterMs), time.Second), err)
	}
	for _, kind := range kinds {
		if kind.wire == packed.Kind {
			err.kind = kind.err
		}
	}
	return err
}

func packProgress(p drivers.Progress) *pb.Progress {
	return &pb.Progress{WaitingFor: valid(p.WaitingFor), RetryAfterMs: p.RetryAfter.Milliseconds()}
}

func progress(p *pb.Progress) drivers.Progress {
	return drivers.Wait(wait(p.GetRetryAfterMs()), clip(p.GetWaitingFor(), 32*maxText))
}

// PackStep packs the outcome of a call that has only progress to tell.
func PackStep(p drivers.Progress, err error) *pb.Step {
	return &pb.Step{Progress: packProgress(p), Error: PackError(err)}
}

// Step is the reverse of PackStep.
func Step(step *pb.Step) (drivers.Progress, error) { return progress(step.Progress), Error(step.Error) }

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

// PackCall packs what the context lays down for a call, and its credential.
func PackCall(ctx context.Context, credential drivers.Credential) *pb.Call {
	call := drivers.CallOf(ctx)
	return &pb.Call{Credential: credential, Endpoint: call.Endpoint, ServerIdentity: call.ServerIdentity, Environment: call.Environment}
}

// WithCall returns the context that a driver gets for a call.
func WithCall(ctx context.Context, call *pb.Call) context.Context {
	return drivers.WithCall(ctx, drivers.Call{Endpoint: call.GetEndpoint(), ServerIdentity: call.GetServerIdentity(), Environment: call.GetEnvironment()})
}
