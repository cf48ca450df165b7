package plugins

import (
	"context"
	"errors"
	"slices"
	"testing"

	"slipway.dev/slipway/internal/pluginwire"
	"slipway.dev/slipway/pkg/drivers"
)

func TestTheProxiesForwardEveryInterfaceThatTheProtocolCarries(t *testing.T) {
	all := proxy{described: &pluginwire.Described{Capabilities: pluginwire.Carried}}
	forwarded := slices.Concat(drivers.Capabilities(&engineProxy{all}), drivers.Capabilities(&machineProxy{all}))
	slices.Sort(forwarded)
	if !slices.Equal(forwarded, pluginwire.Carried) {
		t.Errorf("the proxies forward %v, and the protocol carries %v", forwarded, pluginwire.Carried)
	}
}

func TestThePasswordsAndKeysOfAConfigurationAreMaskedForAPlugin(t *testing.T) {
	var masked []string
	engine := &engineProxy{proxy{link: func(_ context.Context, who tenant, _ func(context.Context, *Process) error) error {
		masked = who.secrets
		return errors.ErrUnsupported
	}}}
	_, _ = engine.Update(t.Context(), drivers.Request{Config: drivers.Configuration{
		Snapshots:  drivers.SnapshotConfig{Key: "snapshots", SecretKey: "bucket"},
		Proxy:      &drivers.HTTPProxy{Password: "proxy"},
		Authority:  &drivers.Authority{Cert: "public", Key: "ca"},
		Registries: []drivers.ImageRegistry{{Password: "registry"}},
	}})
	if want := []string{"snapshots", "bucket", "proxy", "ca", "registry"}; !slices.Equal(masked, want) {
		t.Errorf("%q are masked, want %q", masked, want)
	}
}

func TestTheSnapshotKeyOfAnOperationIsMaskedForAPlugin(t *testing.T) {
	var masked []string
	engine := &engineProxy{proxy{link: func(_ context.Context, who tenant, _ func(context.Context, *Process) error) error {
		masked = who.secrets
		return errors.ErrUnsupported
	}}}
	_, _ = engine.Operate(t.Context(), drivers.Request{}, drivers.Operation{SnapshotKey: "an older key"})
	if !slices.Contains(masked, "an older key") {
		t.Errorf("only %q are masked", masked)
	}
}
