package lifecycle

import (
	"k8s.io/client-go/gentype"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// NewDrivers adds the kind Driver, before Run. Only a server follows it, so other Runtimes need no right to.
func (r *Runtime) NewDrivers() *Kind[*v1.Driver] {
	return newKind[*v1.Driver, *v1.DriverList](r, "Driver", func(string) *gentype.ClientWithList[*v1.Driver, *v1.DriverList] { return r.Client.Drivers() }, nil)
}
