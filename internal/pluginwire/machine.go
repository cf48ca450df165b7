package pluginwire

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const maxAddresses = 32

func packMachine(m drivers.Machine) *pb.Machine {
	return &pb.Machine{
		Ref: packRef(m.Ref), Cluster: packRef(m.Cluster), Roles: Words[string](m.Roles), Zone: m.Zone, Config: m.Config,
		ProviderId: m.ProviderID, KubernetesVersion: m.KubernetesVersion, JoinCommand: m.JoinCommand,
	}
}

func machine(m *pb.Machine) drivers.Machine {
	return drivers.Machine{
		Ref: ref(m.GetRef()), Cluster: ref(m.GetCluster()), Roles: Words[v1.Role](m.GetRoles()), Zone: m.GetZone(), Config: m.GetConfig(),
		ProviderID: m.GetProviderId(), KubernetesVersion: m.GetKubernetesVersion(), JoinCommand: m.GetJoinCommand(),
	}
}

// PackMachine packs a call about one machine.
func PackMachine(ctx context.Context, m drivers.Machine) *pb.MachineRequest {
	return &pb.MachineRequest{Call: PackCall(ctx, m.Credential), Machine: packMachine(m)}
}

// Machine is the reverse of PackMachine.
func Machine(packed *pb.MachineRequest) drivers.Machine {
	m := machine(packed.Machine)
	m.Credential = packed.Call.GetCredential()
	return m
}

// PackInstance packs what a machine driver reports.
func PackInstance(i drivers.Instance, err error) *pb.Instance {
	return &pb.Instance{
		Error: PackError(err), Progress: packProgress(i.Progress), ProviderId: i.ProviderID, State: validUTF8(i.State), Addresses: each(i.Addresses, packAddress),
		Region: i.Region, Zone: i.Zone, InstanceType: i.InstanceType, Interruptible: i.Interruptible,
	}
}

// Instance is the reverse of PackInstance.
func Instance(packed *pb.Instance) (drivers.Instance, error) {
	if len(packed.ProviderId) > 512 || len(packed.Addresses) > maxAddresses {
		return drivers.Instance{}, invalidReply("its provider ID has more than 512 characters, or it has more than %d addresses", maxAddresses)
	}
	addresses := each(packed.Addresses, address)
	if i := slices.IndexFunc(addresses, func(a v1.Address) bool { return !validAddress(a) }); i >= 0 {
		return drivers.Instance{}, invalidReply("%.80q is not an address of type %.80q", addresses[i].Address, string(addresses[i].Type))
	}
	return drivers.Instance{
		Progress: progress(packed.Progress), ProviderID: packed.ProviderId, State: cmp.Or(word(packed.State), "Unknown"), Addresses: addresses,
		Region: packed.Region, Zone: packed.Zone, InstanceType: packed.InstanceType, Interruptible: packed.Interruptible,
	}, Error(packed.Error)
}

// validAddress matters because addresses go into certificates and into the flags of a node's processes.
func validAddress(a v1.Address) bool {
	switch a.Type {
	case corev1.NodeInternalIP, corev1.NodeExternalIP:
		parsed, err := netip.ParseAddr(a.Address)
		return err == nil && parsed.Zone() == ""
	case corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeExternalDNS:
		return isObjectName(a.Address)
	}
	return false
}

// PackSSHAccess packs a login.
func PackSSHAccess(a drivers.SSHAccess, err error) *pb.SSHAccess {
	return &pb.SSHAccess{Error: PackError(err), Address: a.Address, Port: a.Port, User: a.User, PrivateKey: a.PrivateKey, HostKey: a.HostKey}
}

// SSHAccess is the reverse of PackSSHAccess. The API server checks the login, which becomes a Host.
func SSHAccess(packed *pb.SSHAccess) (drivers.SSHAccess, error) {
	login := drivers.SSHAccess{Address: packed.Address, Port: packed.Port, User: packed.User, PrivateKey: packed.PrivateKey, HostKey: packed.HostKey}
	return login, Error(packed.Error)
}

// PackInfrastructureRequest packs a call about what a cluster's machines share.
func PackInfrastructureRequest(ctx context.Context, r drivers.InfrastructureRequest) *pb.InfrastructureRequest {
	return &pb.InfrastructureRequest{Call: PackCall(ctx, r.Credential), Cluster: packRef(r.Cluster), Config: r.Config, Endpoint: r.Endpoint, Backends: r.Backends}
}

// InfrastructureRequest is the reverse of PackInfrastructureRequest.
func InfrastructureRequest(packed *pb.InfrastructureRequest) drivers.InfrastructureRequest {
	return drivers.InfrastructureRequest{
		Cluster: ref(packed.Cluster), Config: packed.Config, Credential: packed.Call.GetCredential(), Endpoint: packed.Endpoint, Backends: packed.Backends,
	}
}

// PackInfrastructure packs the outcome of EnsureInfrastructure.
func PackInfrastructure(r drivers.InfrastructureResult, err error) *pb.InfrastructureResult {
	return &pb.InfrastructureResult{Error: PackError(err), Progress: packProgress(r.Progress), Endpoint: r.Endpoint}
}

// Infrastructure is the reverse of PackInfrastructure.
func Infrastructure(packed *pb.InfrastructureResult) (drivers.InfrastructureResult, error) {
	host, _, _ := net.SplitHostPort(packed.Endpoint)
	isIP := validAddress(v1.Address{Type: corev1.NodeExternalIP, Address: host})
	if packed.Endpoint != "" && !isIP && !isObjectName(host) {
		return drivers.InfrastructureResult{}, invalidReply("the endpoint %.80q is not host:port", packed.Endpoint)
	}
	return drivers.InfrastructureResult{Progress: progress(packed.Progress), Endpoint: packed.Endpoint}, Error(packed.Error)
}

// Zones reads a list of zones.
func Zones(packed *pb.ZoneList) ([]string, error) {
	if len(packed.Zones) > maxItems || slices.ContainsFunc(packed.Zones, func(zone string) bool { return len(validation.IsValidLabelValue(zone)) > 0 }) {
		return nil, invalidReply("its zones are not valid label values")
	}
	return packed.Zones, Error(packed.Error)
}

// PackMachines packs what a Lister has found.
func PackMachines(list []drivers.Machine, err error) *pb.MachineList {
	return &pb.MachineList{Error: PackError(err), Machines: each(list, packMachine)}
}

// Machines is the reverse of PackMachines.
func Machines(packed *pb.MachineList) ([]drivers.Machine, error) {
	return each(packed.Machines, machine), Error(packed.Error)
}
