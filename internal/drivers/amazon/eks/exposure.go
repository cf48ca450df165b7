package eks

import (
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"slipway.dev/slipway/internal/drivers/amazon"
)

// exposure says from where a cluster's API can be reached.
type exposure struct{ public, private bool }

// newExposure is that of a cluster that is created from the config: its API is public only if the config asks for that.
func (c config) newExposure() exposure {
	return c.exposureFrom(exposure{public: len(c.PublicAccessCIDRs) > 0, private: true})
}

// exposureFrom keeps what the config does not set.
func (c config) exposureFrom(e exposure) exposure {
	if c.PublicAccess != nil {
		e.public = *c.PublicAccess
	}
	if c.PrivateAccess != nil {
		e.private = *c.PrivateAccess
	}
	return e
}

func (e exposure) check() error {
	if e.public || e.private {
		return nil
	}
	return amazon.Invalid("config: with neither public nor private access, nothing could reach the API; " +
		"set privateAccess: true, or set publicAccess: true and list who may reach it in publicAccessCIDRs")
}

// checkExposure refuses a change that would cut an existing cluster's API off, or would have no effect.
func checkExposure(c config, vpc types.VpcConfigResponse) error {
	has := exposure{public: vpc.EndpointPublicAccess, private: vpc.EndpointPrivateAccess}
	if c.PublicAccess == nil && !has.public && differs(c.PublicAccessCIDRs, vpc.PublicAccessCidrs) {
		return amazon.Invalid("config.publicAccessCIDRs: the cluster's API is private; set config.publicAccess: true to open it to these addresses")
	}
	if wants := c.exposureFrom(has); wants != has {
		return wants.check()
	}
	return nil
}
