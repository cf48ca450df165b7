package plugins

import (
	"cmp"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/pluginwire"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// describeDrivers returns the description of drivers that run in this process. Either may be nil.
func describeDrivers(engine, machine drivers.Driver) description {
	one := func(driver drivers.Driver) *pluginwire.Described {
		if driver == nil {
			return nil
		}
		return &pluginwire.Described{Info: driver.Info(), Capabilities: drivers.Capabilities(driver)}
	}
	return description{one(engine), one(machine)}
}

// report writes a description into a status.
func (d description) report(status *v1.DriverStatus) {
	status.Engine, status.Machine = publish(d.engine), publish(d.machine)
	if first := cmp.Or(d.engine, d.machine); first != nil {
		status.Version, status.Description = first.Version, first.Description
	}
}

func publish(d *pluginwire.Described) *v1.DriverDescription {
	if d == nil {
		return nil
	}
	published := &v1.DriverDescription{
		ConfigSchema: stored(d.ConfigSchema), PoolSchema: stored(d.PoolSchema), Capabilities: d.Capabilities,
		NeedsCredential: d.NeedsCredential, CredentialType: string(d.CredentialType),
		Machines: string(d.Machines), VersionInConfig: d.VersionInConfig, Adopts: d.Adopts, Features: pluginwire.Words[string](d.Features),
		RequiredRoles: pluginwire.Words[string](d.RequiredRoles), APIPort: d.APIPort, SystemObjects: d.SystemObjects,
		OwnHosts: d.OwnHosts, Local: d.Local, Access: pluginwire.Words[string](d.Access),
	}
	for _, prefix := range d.Ranges {
		published.Ranges = append(published.Ranges, prefix.String())
	}
	return published
}

// stored returns a schema as the API server gives it back, so that an unchanged status compares equal.
func stored(schema json.RawMessage) *runtime.RawExtension {
	var value map[string]any
	if json.Unmarshal(schema, &value) != nil {
		return nil
	}
	text, _ := json.Marshal(value)
	return &runtime.RawExtension{Raw: text}
}

// recall is the reverse of report.
func recall(status v1.DriverStatus) description {
	one := func(d *v1.DriverDescription) *pluginwire.Described {
		if d == nil {
			return nil
		}
		// The ranges were checked before they were published.
		ranges, _ := pluginwire.Ranges(d.Ranges)
		return &pluginwire.Described{Capabilities: d.Capabilities, Info: drivers.Info{
			Version: status.Version, Description: status.Description, ConfigSchema: schemaOf(d.ConfigSchema), PoolSchema: schemaOf(d.PoolSchema),
			NeedsCredential: d.NeedsCredential, CredentialType: corev1.SecretType(d.CredentialType),
			Machines: drivers.MachineUse(d.Machines), VersionInConfig: d.VersionInConfig, Adopts: d.Adopts, Features: pluginwire.Words[drivers.Feature](d.Features),
			RequiredRoles: pluginwire.Words[v1.Role](d.RequiredRoles), APIPort: d.APIPort, SystemObjects: d.SystemObjects,
			OwnHosts: d.OwnHosts, Ranges: ranges, Local: d.Local, Access: pluginwire.Words[drivers.AccessMode](d.Access),
		}}
	}
	return description{one(status.Engine), one(status.Machine)}
}

// schemaOf tells an empty schema, which allows any config, from a missing one, which allows none.
func schemaOf(schema *runtime.RawExtension) json.RawMessage {
	if text := driverargs.Config(schema); text != nil || schema == nil {
		return text
	}
	return json.RawMessage("{}")
}
