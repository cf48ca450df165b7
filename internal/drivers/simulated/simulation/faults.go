package simulation

import (
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
)

// EtcdFault is what is wrong with the etcd member of a machine whose host and agent work.
// The local API server keeps running and is unhealthy. A restore ends the fault, but a new node config does not.
type EtcdFault string

// The faults of an etcd member.
const (
	// EtcdDown is a member that runs, has its data and does not answer.
	EtcdDown EtcdFault = "Down"
	// EtcdDataLost is a member whose data directory was deleted. The agent refuses to start it again.
	EtcdDataLost EtcdFault = "DataLost"
	// EtcdCorrupt is a member that is crash-looping on damaged data.
	EtcdCorrupt EtcdFault = "Corrupt"
)

// BreakEtcd gives the machine's etcd member a fault. It reports false, and does nothing, if the machine has no etcd data.
func (m *Machine) BreakEtcd(fault EtcdFault) (fired bool) {
	if m.EtcdMember == 0 {
		return false
	}
	m.EtcdFault = fault
	if fault == EtcdDataLost {
		m.EtcdMember = 0
	}
	return true
}

// Crash takes the whole host down, while its provider still reports it as running. It reports false if the host was down already.
func (m *Machine) Crash() (fired bool) {
	fired = !m.Stopped
	m.Stopped, m.StoppedByFault = true, true
	return fired
}

// Recover ends the faults that lose no data: a Crash and EtcdDown.
func (m *Machine) Recover() {
	m.Stopped, m.StoppedByFault = false, false
	if m.EtcdFault == EtcdDown {
		m.EtcdFault = ""
	}
}

// DeleteNode deletes a Node object, as `kubectl delete node` does. Its kubelet registers it again only after a restart.
// It reports false, and does nothing, if there is no such Node or no API server to ask.
func (c *Cluster) DeleteNode(name string) (fired bool) {
	if c.Nodes[name] == nil || !c.apiUp() {
		return false
	}
	delete(c.Nodes, name)
	c.deletePodsOn(name)
	return true
}

// report returns what a real agent reports for a member with the fault.
func (f EtcdFault) report(pid int) agentapi.ProcessStatus {
	status := agentapi.ProcessStatus{Name: nodeconfig.Etcd}
	switch f {
	case EtcdDown:
		status.PID, status.Current = pid, true
		status.Problem = "its readiness probe timed out"
	case EtcdDataLost:
		status.Crashes = 1
		status.Problem = "not started, because it has run here before and its data is gone; restore the data or replace the machine"
	case EtcdCorrupt:
		status.Crashes = 100
		status.Problem = "exit status 2: failed to open the database: invalid database"
	}
	return status
}

// noticeStoppedKubelet makes a kubelet that does not run register its Node when it next starts.
func (m *Machine) noticeStoppedKubelet() {
	if !m.runs(nodeconfig.Kubelet) {
		m.Registered = false
	}
}
