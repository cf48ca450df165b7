package simulation

import (
	"errors"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
)

// Etcd is a cluster's etcd membership. Unlike real etcd, it accepts changes that lose quorum and counts them,
// so that tests exercise the engine's own guards.
type Etcd struct {
	// Foundings counts how often an empty etcd was started. It is also the cluster's ID.
	Foundings uint64                `json:"foundings,omitempty"`
	Members   []agentapi.EtcdMember `json:"members,omitempty"`
	Leader    uint64                `json:"leader,omitempty"`
	LastID    uint64                `json:"lastID,omitempty"`
	// Harms counts the changes after which etcd had no quorum, or that removed a leader which was up.
	Harms int `json:"harms,omitempty"`
}

func (e *Etcd) index(id uint64) int {
	return slices.IndexFunc(e.Members, func(m agentapi.EtcdMember) bool { return m.ID == id })
}

func (e *Etcd) add(peerURL string, learner bool) {
	e.LastID++
	e.Members = append(e.Members, agentapi.EtcdMember{ID: e.LastID, PeerURL: peerURL, Learner: learner})
}

// etcdModel is how a cluster's etcd members start, vote and answer requests.
type etcdModel struct{ cluster *Cluster }

func (c *Cluster) etcd() etcdModel { return etcdModel{c} }

func (model etcdModel) memberUp(id uint64) bool {
	c := model.cluster
	for _, m := range c.cores {
		if m.EtcdMember == id && m.runs(nodeconfig.Etcd) {
			return c.Etcd.index(id) >= 0
		}
	}
	return false
}

// Quorum reports whether a majority of etcd's voters is up.
func (c *Cluster) Quorum() bool {
	voters, up := 0, 0
	for _, member := range c.Etcd.Members {
		if !member.Learner {
			voters++
			if c.etcd().memberUp(member.ID) {
				up++
			}
		}
	}
	return up >= quorum.Majority(voters)
}

func (model etcdModel) voting(m *Machine) bool {
	c := model.cluster
	return model.memberUp(m.EtcdMember) && !c.Etcd.Members[c.Etcd.index(m.EtcdMember)].Learner && c.Quorum()
}

// start starts each member that is in a node config and that etcd would accept, and elects a leader.
func (model etcdModel) start() {
	c := model.cluster
	e := &c.Etcd
	for _, m := range c.cores {
		process, configured := m.process(nodeconfig.Etcd)
		if !configured || !m.runs(nodeconfig.Etcd) || m.EtcdMember != 0 {
			continue
		}
		own := nodeconfig.PeerURL(m.Address)
		if slices.Contains(process.StartArgs, "--initial-cluster-state=new") {
			e.Foundings, e.Members = e.Foundings+1, nil
			e.add(own, false)
		}
		i := slices.IndexFunc(e.Members, func(member agentapi.EtcdMember) bool { return member.PeerURL == own && member.Name == "" })
		if i >= 0 && strings.Count(process.StartArgs[0], "=https://") == len(e.Members) {
			e.Members[i].Name, m.EtcdMember = m.Ref.Name, e.Members[i].ID
		}
	}
	if !c.Quorum() {
		e.Leader = 0
	} else if !model.memberUp(e.Leader) {
		e.Leader = e.Members[slices.IndexFunc(e.Members, func(m agentapi.EtcdMember) bool { return !m.Learner && model.memberUp(m.ID) })].ID
	}
}

func (model etcdModel) status(m *Machine) (agentapi.EtcdStatus, error) {
	if !model.memberUp(m.EtcdMember) {
		return agentapi.EtcdStatus{}, errors.New("etcd does not answer")
	}
	e := &model.cluster.Etcd
	status := agentapi.EtcdStatus{ClusterID: e.Foundings, MemberID: m.EtcdMember, LeaderID: e.Leader, Learner: e.Members[e.index(m.EtcdMember)].Learner}
	if status.Healthy = model.voting(m); status.Healthy {
		status.Members = slices.Clone(e.Members)
	}
	model.reportSpace(m, &status)
	return status, nil
}

func (model etcdModel) change(through *Machine, r agentapi.EtcdRequest) error {
	c := model.cluster
	if !model.voting(through) {
		return errors.New("etcd has no quorum")
	}
	e := &c.Etcd
	i := e.index(r.MemberID)
	switch r.Action {
	case agentapi.EtcdCompact, agentapi.EtcdDefragment, agentapi.EtcdDisarm:
		return model.changeSpace(through, r.Action)
	case agentapi.EtcdAddLearner:
		if slices.ContainsFunc(e.Members, func(m agentapi.EtcdMember) bool { return m.PeerURL == r.PeerURL }) {
			return nil
		}
		if slices.ContainsFunc(e.Members, func(m agentapi.EtcdMember) bool { return m.Learner || !model.memberUp(m.ID) }) {
			return agentapi.ErrEtcdNotYet
		}
		e.add(r.PeerURL, true)
	case agentapi.EtcdPromote:
		if !model.memberUp(r.MemberID) {
			return agentapi.ErrEtcdNotYet
		}
		e.Members[i].Learner = false
	case agentapi.EtcdMoveLeader:
		if through.EtcdMember == e.Leader && model.memberUp(r.MemberID) && !e.Members[i].Learner {
			e.Leader = r.MemberID
		}
	case agentapi.EtcdRemove:
		if i >= 0 {
			e.Members = slices.Delete(e.Members, i, i+1)
		}
	}
	if !c.Quorum() || e.index(e.Leader) < 0 {
		e.Harms++
	}
	return nil
}
