package plugins

import (
	"reflect"
	"testing"

	"slipway.dev/slipway/internal/pluginwire"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/fill"
)

func TestADriversStatusKeepsEveryFieldOfItsDescription(t *testing.T) {
	// A plugin goes by the name of its Driver.
	for _, described := range fill.Variants[pluginwire.Described](map[string]any{"Info.Name": ""}) {
		var status v1.DriverStatus
		description{engine: &described}.report(&status)
		if recalled := recall(status).engine; !reflect.DeepEqual(recalled, &described) {
			t.Fatalf("v1.DriverDescription must keep every field of drivers.Info:\nreported %+v\nrecalled %+v", described, *recalled)
		}
	}
}
