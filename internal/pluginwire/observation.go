package pluginwire

import (
	"encoding/json"
	"errors"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// PackObservation packs what an engine has observed.
func PackObservation(o drivers.Observation, err error) *pb.Observation {
	snapshots := eachValue(o.Snapshots, func(status v1.EtcdSnapshotStatus) []byte {
		text, failure := json.Marshal(status)
		err = errors.Join(err, failure)
		return text
	})
	return &pb.Observation{
		Error: PackError(err), Version: o.Version, ReadyNodes: int32(o.ReadyNodes), TotalNodes: int32(o.TotalNodes),
		Problem: validUTF8(o.Problem), Warning: validUTF8(o.Warning), WaitingFor: validUTF8(o.WaitingFor), Waits: each(o.Waits, packWait),
		CertificatesExpireUnix: packTime(o.CertificatesExpire), AuthoritiesExpireUnix: packTime(o.AuthoritiesExpire),
		Snapshots: snapshots, AllSnapshots: o.AllSnapshots, SnapshotCopiesDue: o.SnapshotCopiesDue,
		MaintenanceDue: o.MaintenanceDue, Members: eachValue(o.Members, packHealth),
	}
}

// Observation is the reverse of PackObservation.
func Observation(p *pb.Observation) (drivers.Observation, error) {
	if p.ReadyNodes < 0 || p.ReadyNodes > p.TotalNodes || len(p.Snapshots) > maxItems {
		return drivers.Observation{}, invalidReply("%d of %d nodes are ready, and there are %d snapshots", p.ReadyNodes, p.TotalNodes, len(p.Snapshots))
	}
	o := drivers.Observation{
		Version: word(p.Version), ReadyNodes: int(p.ReadyNodes), TotalNodes: int(p.TotalNodes),
		Problem: p.Problem, Warning: p.Warning, WaitingFor: message(p.WaitingFor), Waits: waits(p.Waits),
		CertificatesExpire: unixTime(p.CertificatesExpireUnix), AuthoritiesExpire: unixTime(p.AuthoritiesExpireUnix),
		AllSnapshots: p.AllSnapshots, SnapshotCopiesDue: p.SnapshotCopiesDue,
		MaintenanceDue: p.MaintenanceDue, Members: eachValue(p.Members, health),
	}
	for name, text := range p.Snapshots {
		var status v1.EtcdSnapshotStatus
		if !isObjectName(name) || len(text) > 16<<10 || json.Unmarshal(text, &status) != nil {
			return drivers.Observation{}, invalidReply("the snapshot %.80q cannot be an EtcdSnapshot", name)
		}
		if o.Snapshots == nil {
			o.Snapshots = map[string]v1.EtcdSnapshotStatus{}
		}
		o.Snapshots[name] = status
	}
	return o, Error(p.Error)
}

func packHealth(m drivers.MemberHealth) *pb.MemberHealth {
	return &pb.MemberHealth{
		Problem: validUTF8(m.Problem), Etcd: string(m.Etcd), Failed: m.Failed, Maintenance: m.Maintenance,
		Versions: convertVersions[map[string]string](m.Versions),
	}
}

func health(m *pb.MemberHealth) drivers.MemberHealth {
	return drivers.MemberHealth{
		Problem: m.GetProblem(), Etcd: v1.EtcdRole(word(m.GetEtcd())), Failed: m.GetFailed(), Maintenance: m.GetMaintenance(),
		Versions: convertVersions[v1.MachineVersions](eachValue(m.GetVersions(), word)),
	}
}

// convertVersions converts by JSON names. Both types hold only strings, so that cannot fail.
func convertVersions[To, From v1.MachineVersions | map[string]string](from From) (to To) {
	text, _ := json.Marshal(from)
	_ = json.Unmarshal(text, &to)
	return to
}
