package validation

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/pkg/drivers"
)

// Config checks the config below a path against one of a driver's schemas, as for a spec.
func Config(path *field.Path, driver string, schema, config json.RawMessage) field.ErrorList {
	var p problems
	p.driverUse(path, drivers.Info{Name: driver, ConfigSchema: schema}, &runtime.RawExtension{Raw: config}, "")
	return p.sorted()
}
