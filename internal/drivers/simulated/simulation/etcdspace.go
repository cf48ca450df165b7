package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
)

// EtcdSpace is the size of a cluster's etcd database, in bytes. It grows only when a test writes.
type EtcdSpace struct {
	// Live is the objects that exist, and History the deleted ones that no compaction has discarded yet.
	Live    int64 `json:"live,omitempty"`
	History int64 `json:"history,omitempty"`
	// Files maps a member's ID to the size of its file, which shrinks only when it is defragmented.
	Files map[uint64]int64 `json:"files,omitempty"`
	// Changes counts the writes and deletions.
	Changes int64 `json:"changes,omitempty"`
	NoSpace bool  `json:"noSpace,omitempty"`
	// Starved names the machines whose API server restarted during the alarm, and crash-loops until the alarm is disarmed.
	Starved []string `json:"starved,omitempty"`
	// Defragmented names the machines in the order of their defragmentations.
	Defragmented []string `json:"defragmented,omitempty"`
}

// WriteToEtcd adds objects, and raises the NOSPACE alarm if a member's file reaches its quota.
func (c *Cluster) WriteToEtcd(bytes int64) {
	s := &c.EtcdSpace
	s.Live += bytes
	s.Changes++
	files := map[uint64]int64{}
	for _, m := range c.cores {
		files[m.EtcdMember] = c.etcd().fileSize(m)
	}
	s.Files = files
	s.NoSpace = c.etcd().overQuota()
}

// DeleteFromEtcd deletes objects, which frees nothing before a compaction.
func (c *Cluster) DeleteFromEtcd(bytes int64) {
	s := &c.EtcdSpace
	s.Live -= bytes
	s.History += bytes
	s.Changes++
}

// CompactEtcd does what API servers do every five minutes, unless the NOSPACE alarm is raised.
func (c *Cluster) CompactEtcd() { c.EtcdSpace.History = 0 }

func (model etcdModel) overQuota() bool {
	return slices.ContainsFunc(model.cluster.cores, func(m *Machine) bool { return m.EtcdMember != 0 && model.fileSize(m) >= m.etcdQuota() })
}

func (model etcdModel) fileSize(m *Machine) int64 {
	s := model.cluster.EtcdSpace
	return max(s.Files[m.EtcdMember], s.Live+s.History)
}

func (m *Machine) etcdQuota() int64 {
	process, _ := m.process(nodeconfig.Etcd)
	for _, arg := range process.Command {
		if value, ok := strings.CutPrefix(arg, "--"+nodeconfig.EtcdQuotaFlag+"="); ok {
			if quota, _ := strconv.ParseInt(value, 10, 64); quota > 0 {
				return quota
			}
		}
	}
	return 2 << 30
}

// starves reports whether the NOSPACE alarm keeps a process down.
func (model etcdModel) starves(m *Machine, process string) bool {
	c := model.cluster
	return process == nodeconfig.APIServer && c.EtcdSpace.NoSpace && slices.Contains(c.EtcdSpace.Starved, m.Ref.Name)
}

func (model etcdModel) reportSpace(m *Machine, status *agentapi.EtcdStatus) {
	s := model.cluster.EtcdSpace
	status.DatabaseBytes = model.fileSize(m)
	if s.NoSpace {
		status.Alarms = append(status.Alarms, fmt.Sprintf("memberID:%d alarm:NOSPACE", m.EtcdMember))
	}
	if !m.OldAgent {
		status.InUseBytes, status.QuotaBytes, status.Revision = s.Live+s.History, m.etcdQuota(), s.Changes+1
	}
}

// changeSpace carries out a compaction, a defragmentation or a disarming.
func (model etcdModel) changeSpace(m *Machine, action agentapi.EtcdAction) error {
	c := model.cluster
	s := &c.EtcdSpace
	switch action {
	case agentapi.EtcdCompact:
		if m.OldAgent {
			return errors.ErrUnsupported
		}
		c.CompactEtcd()
	case agentapi.EtcdDefragment:
		delete(s.Files, m.EtcdMember)
		s.Defragmented = append(s.Defragmented, m.Ref.Name)
	case agentapi.EtcdDisarm:
		// The next write raises it again if some member is still full.
		s.NoSpace = model.overQuota()
	}
	return nil
}
