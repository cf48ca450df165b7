package applyset

import (
	"fmt"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// Parse returns the objects of add-ons, in the order in which they are listed.
func Parse(addons ...drivers.Addon) (objects []Object, err error) {
	for _, addon := range addons {
		parsed, err := workload.ParseObjects(addon.Manifest)
		if err != nil {
			return nil, fmt.Errorf("addon %s: %w", addon.Name, err)
		}
		for _, content := range parsed {
			objects = append(objects, Object{Addon: addon.Name, Content: content})
		}
	}
	return objects, nil
}
