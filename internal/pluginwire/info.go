package pluginwire

import (
	"encoding/json"
	"fmt"
	"slices"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	"slipway.dev/slipway/pkg/drivers"
)

// maxSchemaBytes leaves a Driver with three schemas well within what the API server stores.
const maxSchemaBytes = 256 << 10

// carried are the optional interfaces that the protocol has calls for.
var carried = []string{"Infrastructure", "Lister", "Operator", "Planner", "SSHProvider", "Snapshotter", "Zoner"}

// Described is a driver as it describes itself.
type Described struct {
	drivers.Info
	Capabilities []string
}

// Supports reports whether the driver has the optional interface of that name.
func (d *Described) Supports(capability string) bool {
	return slices.Contains(d.Capabilities, capability)
}

// PackInfo describes a driver.
func PackInfo(driver drivers.Driver) *pb.Info {
	info := driver.Info()
	return &pb.Info{
		Name: info.Name, Version: info.Version, Description: info.Description, ConfigSchema: info.ConfigSchema, PoolSchema: info.PoolSchema,
		NeedsCredential: info.NeedsCredential, Machines: string(info.Machines), Adopts: info.Adopts, VersionInConfig: info.VersionInConfig, OwnHosts: info.OwnHosts,
		Access: Words[string](info.Access), Capabilities: drivers.Capabilities(driver),
	}
}

// Info returns nil for nil.
func Info(packed *pb.Info) (*Described, error) {
	if packed == nil {
		return nil, nil
	}
	d := &Described{Info: drivers.Info{
		Name: clip(packed.Name, maxWord), Version: clip(packed.Version, maxWord), Description: clip(packed.Description, maxText),
		NeedsCredential: packed.NeedsCredential, Machines: drivers.MachineUse(packed.Machines), Adopts: packed.Adopts, VersionInConfig: packed.VersionInConfig, OwnHosts: packed.OwnHosts,
	}}
	var err error
	if d.ConfigSchema, err = schema(packed.ConfigSchema); err != nil {
		return nil, fmt.Errorf("its config schema %w", err)
	}
	if d.PoolSchema, err = schema(packed.PoolSchema); err != nil {
		return nil, fmt.Errorf("its pool schema %w", err)
	}
	if !slices.Contains([]drivers.MachineUse{drivers.MachinesNone, drivers.MachinesOptional, drivers.MachinesRequired}, d.Machines) {
		return nil, nonsense("machines is %q", packed.Machines)
	}
	if d.PoolSchema != nil && d.Machines != drivers.MachinesNone {
		return nil, nonsense("an engine that runs pools itself takes no Machines")
	}
	d.Capabilities = slices.DeleteFunc(slices.Clone(carried), func(name string) bool { return !slices.Contains(packed.Capabilities, name) })
	for _, mode := range Words[drivers.AccessMode](packed.Access) {
		if (mode == drivers.AccessSSH || mode == drivers.AccessJoin) && !slices.Contains(d.Access, mode) {
			d.Access = append(d.Access, mode)
		}
	}
	if provides := d.Supports("SSHProvider"); provides && len(d.Access) == 0 {
		d.Access = []drivers.AccessMode{drivers.AccessSSH}
	} else if !provides && slices.Contains(d.Access, drivers.AccessSSH) {
		return nil, nonsense("it offers access by SSH, and is no SSHProvider")
	}
	return d, nil
}

func schema(text []byte) (json.RawMessage, error) {
	if len(text) == 0 {
		return nil, nil
	}
	if len(text) > maxSchemaBytes {
		return nil, fmt.Errorf("has more than %d KiB", maxSchemaBytes>>10)
	}
	var object map[string]json.RawMessage
	if err := json.Unmarshal(text, &object); err != nil || object == nil {
		return nil, fmt.Errorf("is not a JSON object: %.80q", text)
	}
	return text, nil
}
