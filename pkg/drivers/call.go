package drivers

import (
	"context"

	"github.com/sirupsen/logrus"
)

// Call holds the settings that an administrator has made on the Driver resource, for one call to a plugin. No tenant can change them.
type Call struct {
	// Endpoint is the URL of the provider's API, or empty for the provider's default.
	Endpoint string
	// ServerIdentity allows a call that has no credential to act as the server itself. Without it such a call must be refused.
	ServerIdentity bool
	// Environment holds, with ServerIdentity, the server's environment variables that provide that identity.
	Environment map[string]string
}

type (
	callKey struct{}
	logKey  struct{}
)

// WithCall returns a context for which CallOf returns call.
func WithCall(ctx context.Context, call Call) context.Context {
	return context.WithValue(ctx, callKey{}, call)
}

// CallOf returns the settings of the call that has this context.
func CallOf(ctx context.Context) Call {
	call, _ := ctx.Value(callKey{}).(Call)
	return call
}

// WithLog returns a context for which Log returns log.
func WithLog(ctx context.Context, log *logrus.Entry) context.Context {
	return context.WithValue(ctx, logKey{}, log)
}

// Log returns the logger of a call. A plugin's lines reach the server's log, with the call's credentials masked.
func Log(ctx context.Context) *logrus.Entry {
	if log, ok := ctx.Value(logKey{}).(*logrus.Entry); ok {
		return log
	}
	return logrus.NewEntry(logrus.StandardLogger())
}
