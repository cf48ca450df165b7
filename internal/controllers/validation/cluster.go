// Package validation holds the rules for resources that a CRD's schema cannot
// express. The CLI applies them before it writes, and the server before it acts.
package validation

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// problems collects errors. An error omits the field's value, which may be long or secret, unless its message quotes it.
type problems struct {
	list field.ErrorList
	// walked counts the steps taken through drivers' schemas.
	walked int
}

func (p *problems) add(path *field.Path, cause string) {
	p.list = append(p.list, field.Invalid(path, field.OmitValueType{}, cause))
}

func (p *problems) addAll(path *field.Path, value string, causes []string) {
	if len(causes) > 0 {
		p.add(path, fmt.Sprintf("%q is not valid: %s", value, causes[0]))
	}
}

// Text puts errors on one line.
func Text(list field.ErrorList) string {
	text := ""
	for i, problem := range list {
		if i > 0 {
			text += "; "
		}
		if i == 5 {
			return text + fmt.Sprintf("and %d more", len(list)-i)
		}
		text += problem.Field + ": " + problem.Detail
	}
	return text
}

// Cluster checks a defaulted Cluster.
func Cluster(cluster *v1.Cluster, registry *drivers.Registry) field.ErrorList {
	var p problems
	spec, path := &cluster.Spec, field.NewPath("spec")
	var engine drivers.Info
	if found, err := registry.Engine(spec.Engine.Driver); err != nil {
		p.unknownDriver(path.Child("engine", "driver"), "engine", spec.Engine.Driver, registry, registry.Engines())
		engine.Machines = drivers.MachinesOptional
	} else {
		engine = found.Info()
		p.driverUse(path.Child("engine"), engine, spec.Engine.Config, spec.Engine.CredentialSecret)
		p.engineSupport(path, spec, found)
	}
	p.version(path.Child("version"), spec.Version, engine)
	p.refreshRequest(cluster)
	p.controlPlanes(path, spec, registry)
	for i, pool := range spec.Pools {
		at := path.Child("pools").Index(i)
		if pool.Name == references.ControlPlaneGroup || pool.Name == references.EtcdGroup {
			p.add(at.Child("name"), fmt.Sprintf("%q is kept for the machines of that role; choose another name", pool.Name))
		}
		if engine.PoolSchema != nil {
			p.enginePool(at, pool, engine)
		} else {
			p.machineConfig(at.Child("machine"), pool.Machine, registry)
		}
		p.nodeOptions(at, pool.NodeOptions)
		p.strategy(at.Child("strategy"), pool.Strategy)
		p.healthCheck(at.Child("healthCheck"), pool.HealthCheck)
	}
	p.components(path.Child("components"), spec.Components)
	p.nodeConfig(path, spec)
	p.endpoint(path.Child("endpoint"), spec.Endpoint)
	p.network(path.Child("network"), spec.Network)
	p.hostRanges(path.Child("network"), spec, registry)
	p.registries(path.Child("registries"), spec.Registries)
	p.addons(path.Child("addons"), spec.Addons)
	p.maintenance(path.Child("maintenance"), spec.Maintenance)
	p.pki(path.Child("pki"), spec.PKI)
	p.trust(path, spec)
	p.snapshots(path.Child("snapshots"), spec.Snapshots)
	return p.sorted()
}

func (p *problems) sorted() field.ErrorList {
	slices.SortStableFunc(p.list, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return p.list
}

func (p *problems) version(path *field.Path, version string, engine drivers.Info) {
	var err error
	switch {
	case version == "":
	case engine.Adopts:
		p.add(path, fmt.Sprintf("the %s engine reports the version and cannot set it", engine.Name))
	case engine.VersionInConfig:
		p.add(path, fmt.Sprintf("the %s engine takes the version in spec.engine.config", engine.Name))
	case engine.Machines == drivers.MachinesNone:
		_, err = release.NormalizeVersion(version)
	default:
		_, err = release.SupportedVersion(version)
	}
	if err != nil {
		p.add(path, err.Error())
	}
}

func (p *problems) controlPlanes(path *field.Path, spec *v1.ClusterSpec, registry *drivers.Registry) {
	for name, pool := range map[string]*v1.ControlPlanePool{"controlPlane": spec.ControlPlane, "etcd": spec.Etcd} {
		if pool == nil {
			continue
		}
		at := path.Child(name)
		p.machineConfig(at.Child("machine"), pool.Machine, registry)
		p.nodeOptions(at, pool.NodeOptions)
		p.healthCheck(at.Child("healthCheck"), pool.HealthCheck)
		etcd, controlPlane := slices.Contains(pool.Roles, v1.RoleEtcd), slices.Contains(pool.Roles, v1.RoleControlPlane)
		switch {
		case len(pool.Roles) == 0:
		case name == "etcd" && (!etcd || controlPlane):
			p.add(at.Child("roles"), "must include etcd and not controlplane")
		case name == "controlPlane" && !controlPlane:
			p.add(at.Child("roles"), "must include controlplane")
		case name == "controlPlane" && etcd && spec.Etcd != nil:
			p.add(at.Child("roles"), "must not include etcd, since spec.etcd gives it machines of its own")
		}
	}
}

func (p *problems) addons(path *field.Path, addons []v1.Addon) {
	owner := map[string]string{}
	for i, addon := range addons {
		at := path.Index(i).Child("manifest")
		objects, err := workload.ParseObjects(addon.Manifest)
		if err != nil {
			p.add(at, err.Error())
		}
		for _, object := range objects {
			ref := workload.RefOf(object)
			if first, twice := owner[ref.Key()]; twice {
				p.add(at, fmt.Sprintf("%s is also in addon %s", ref, first))
			}
			owner[ref.Key()] = addon.Name
		}
	}
}
