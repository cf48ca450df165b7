package drivers

import (
	"cmp"
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// EffectiveRoles returns RequiredRoles, or its default.
func (i Info) EffectiveRoles() []v1.Role {
	if len(i.RequiredRoles) == 0 {
		return []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}
	}
	return slices.Clone(i.RequiredRoles)
}

// EffectiveAPIPort returns APIPort, or the default of Kubernetes.
func (i Info) EffectiveAPIPort() int32 { return cmp.Or(i.APIPort, 6443) }
