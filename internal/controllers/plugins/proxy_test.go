package plugins

import (
	"context"
	"errors"
	"slices"
	"testing"

	"slipway.dev/slipway/internal/pluginwire"
	v1 "slipway.dev/slipway/pkg/apis/v1"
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

func TestEverySecretThatACallHandsToAPluginIsMasked(t *testing.T) {
	var masked []string
	engine := &engineProxy{proxy{link: func(_ context.Context, who tenant, _ func(context.Context, *Process) error) error {
		masked = who.secrets
		return errors.ErrUnsupported
	}}}
	variables := func(secret string) v1.Component {
		return v1.Component{Env: []v1.EnvVar{{Value: "public"}, {Value: secret, ValueFrom: &v1.ValueSource{SecretKeyRef: &v1.KeyRef{}}}}}
	}
	files := func(secret string) []drivers.File {
		return []drivers.File{{Content: []byte("public")}, {Content: []byte(secret), Secret: true}}
	}
	request := drivers.Request{
		Config: drivers.Configuration{
			Snapshots:  drivers.SnapshotConfig{Key: "snapshots", SecretKey: "bucket"},
			Proxy:      &drivers.HTTPProxy{Username: "ann", Password: "proxy"},
			Authority:  &drivers.Authority{Cert: "public", Key: "ca"},
			Registries: []drivers.ImageRegistry{{Username: "bob", Password: "registry"}, {Username: "public"}},
			Components: v1.Components{Etcd: variables("variable")},
			Files:      files("file"),
			Addons:     []drivers.Addon{{Manifest: "{apiVersion: v1, kind: Secret, metadata: {name: public}, stringData: {key: add-on}}"}},
			Groups: map[string]drivers.NodeConfig{
				"w": {Files: files("pool's file"), Components: v1.NodeComponents{Kubelet: variables("pool's variable")}},
			},
		},
		Recovery: []byte(`{"secrets": [{"data": {"key": "c2F2ZWQ="}}], "configMaps": [{"data": {"key": "public"}}]}`),
		Members:  []drivers.Member{{Bootstrap: &drivers.Bootstrap{Data: map[string][]byte{"script": []byte("bootstrap")}}}},
	}
	want := []string{
		"snapshots", "bucket", "proxy", "ann:proxy", "ca", "registry", "bob:registry", "variable", "pool's variable", "file", "pool's file",
		"add-on", "bootstrap", "saved",
	}
	if _, _ = engine.Update(t.Context(), request); !slices.Equal(masked, want) {
		t.Errorf("%q are masked, want %q", masked, want)
	}
	want = append(want, "older key")
	if _, _ = engine.Operate(t.Context(), request, drivers.Operation{SnapshotKey: "older key"}); !slices.Equal(masked, want) {
		t.Errorf("in an operation %q are masked, want %q", masked, want)
	}
}
