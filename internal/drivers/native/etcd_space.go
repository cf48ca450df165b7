package native

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/etcdspace"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// spaceJobLimit ends a compaction or a defragmentation that hangs.
	spaceJobLimit = 30 * time.Minute
	// spaceJobMoment is how long a step waits for one.
	spaceJobMoment = time.Second
)

// spaceRequests are the steps that etcd carries out.
var spaceRequests = map[etcdspace.Action]agentapi.EtcdAction{
	etcdspace.Compact:    agentapi.EtcdCompact,
	etcdspace.Defragment: agentapi.EtcdDefragment,
	etcdspace.Disarm:     agentapi.EtcdDisarm,
}

// spaceJobKey finds a cluster's spaceJob among the engine's jobs.
type spaceJobKey drivers.Ref

// spaceJob is a call to etcd that goes on between steps. A new server repeats the call, which does no harm.
type spaceJob struct {
	step etcdspace.Step
	done chan struct{}
	err  error
}

// etcdSpace describes the voting members. It returns false if none has a quorum.
func etcdSpace(nodes []*node, config drivers.Configuration) (space etcdspace.Cluster, quorate bool) {
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.etcd != nil && n.etcd.Healthy })
	if i < 0 {
		return space, false
	}
	for _, listed := range nodes[i].etcd.Members {
		if listed.Learner {
			continue
		}
		member := etcdspace.Member{Name: listed.Name}
		j := slices.IndexFunc(nodes, func(n *node) bool { return n.etcd != nil && n.etcd.Healthy && n.etcd.MemberID == listed.ID })
		if j >= 0 {
			member = spaceMember(nodes[j], config)
			space.NoSpace = space.NoSpace || nodes[j].etcd.NoSpace()
			space.OtherAlarm = space.OtherAlarm || len(nodes[j].etcd.OtherAlarms()) > 0
		}
		space.Members = append(space.Members, member)
	}
	return space, true
}

func spaceMember(n *node, config drivers.Configuration) etcdspace.Member {
	member := etcdspace.Member{
		Name: n.Name, Healthy: true, Leader: n.etcdRole() == v1.EtcdLeader, FreeDisk: int64(min(n.status.FreeBytes, math.MaxInt64)),
		Size: n.etcd.DatabaseBytes, InUse: n.etcd.InUseBytes, Quota: n.etcd.QuotaBytes, Revision: n.etcd.Revision,
	}
	// An agent of the first release reports no quota. The configuration's holds unless etcd has yet to restart for it.
	if member.Quota == 0 && !n.disrupts() {
		member.Quota = nodeconfig.EtcdQuota(config)
	}
	return member
}

// tendEtcdSpace takes one step of compaction, defragmentation or disarming, and reports whether more are to follow.
// It comes after the node configs are sent, so that a higher quota always gets through first.
func (c *cluster) tendEtcdSpace(ctx context.Context) (working bool) {
	if job, running := c.jobs.Load(spaceJobKey(c.request.Cluster)); running {
		c.awaitSpaceJob(job.(*spaceJob))
		return true
	}
	space, quorate := etcdSpace(c.nodes, c.request.Config)
	rolling := c.hurry || c.some(func(n *node) bool { return n.core() && n.outcome.Restarting })
	if !quorate || rolling || c.state.Restore != nil {
		return false
	}
	space.Postpone = c.request.Hold != "" || c.state.Upgrade != nil || c.busy() != ""
	step := etcdspace.Next(space, c.state.EtcdSpace, c.now)
	switch step.Action {
	case etcdspace.None:
		return false
	case etcdspace.StartRound, etcdspace.EndRound:
		c.state.EtcdSpace = c.state.EtcdSpace.After(step, c.now)
		c.next("etcd to be defragmented")
		return true
	}
	agent := c.where(func(n *node) bool { return n.etcd != nil && n.Name == step.Member.Name })[0].agent
	job := &spaceJob{step: step, done: make(chan struct{})}
	key, jobs := spaceJobKey(c.request.Cluster), &c.jobs
	jobs.Store(key, job)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spaceJobLimit)
		defer cancel()
		_, job.err = agent.Etcd(ctx, agentapi.EtcdRequest{Action: spaceRequests[step.Action]})
		close(job.done)
		// No step comes for the outcome if the cluster is deleted.
		time.AfterFunc(time.Hour, func() { jobs.CompareAndDelete(key, job) })
	}()
	c.awaitSpaceJob(job)
	return true
}

// defragmenting reports whether a machine's etcd member is busy, and has not failed, if it answers no read.
func (c *cluster) defragmenting(n *node) bool {
	if n.status != nil && n.status.Defragmenting {
		return true
	}
	// An agent of the first release does not say so.
	found, running := c.jobs.Load(spaceJobKey(c.request.Cluster))
	if !running {
		return false
	}
	job := found.(*spaceJob)
	select {
	case <-job.done:
		return false
	default:
		return job.step.Member.Name == n.Name
	}
}

func (c *cluster) awaitSpaceJob(job *spaceJob) {
	step := job.step
	what := fmt.Sprintf("etcd on %s to %s", step.Member.Name, step.Action)
	select {
	case <-job.done:
	case <-time.After(spaceJobMoment):
		c.progress = drivers.Wait(time.Second, what)
		c.told.Waits = append(c.told.Waits, defragmentingWait(step.Member.Name))
		return
	}
	c.jobs.Delete(spaceJobKey(c.request.Cluster))
	if job.err != nil {
		failure := fmt.Sprintf("machine %s: %v", step.Member.Name, job.err)
		c.state.EtcdSpace = c.state.EtcdSpace.AfterFailure(failure, c.now)
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "EtcdMaintenanceFailed", Message: failure, Warning: true})
		c.progress = drivers.Wait(5*time.Second, what)
		return
	}
	c.state.EtcdSpace = c.state.EtcdSpace.After(step, c.now)
	switch step.Action {
	case etcdspace.Defragment:
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "EtcdDefragmented", Message: "etcd on machine " + step.Member.Name + " has been defragmented"})
	case etcdspace.Disarm:
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "EtcdAlarmDisarmed", Message: "etcd is below its quota and takes writes again"})
	}
	c.next(what)
}

// needWrites are the processes that may not start, or stay up, while etcd takes no write.
var needWrites = []string{nodeconfig.APIServer, nodeconfig.ControllerManager, nodeconfig.Scheduler}

// noteEtcdAlarm records the NOSPACE alarm, and lets a change that may end it reach every member. The alarm can be
// disarmed only after the last has the higher quota, so the processes that it has taken down must neither hold up
// that change nor fail it. They are left out of this step's view, unless the change restarts one of them.
func (c *cluster) noteEtcdAlarm() {
	if space, quorate := etcdSpace(c.nodes, c.request.Config); quorate {
		c.state.EtcdSpace = c.state.EtcdSpace.WithAlarm(space.NoSpace)
	}
	restartsEtcd := c.some(func(n *node) bool { return n.has(v1.RoleEtcd) && n.disrupts() })
	if !c.state.EtcdSpace.Alarm || !restartsEtcd || c.some(restartsWriters) {
		return
	}
	for _, n := range c.where(func(n *node) bool { return n.status != nil && n.staying() && n.has(v1.RoleControlPlane) }) {
		n.status = withoutWriters(*n.status)
	}
}

func restartsWriters(n *node) bool {
	if !n.disrupts() {
		return false
	}
	wanted := n.plan.Definitions()
	return slices.ContainsFunc(needWrites, func(process string) bool { return wanted[process] != n.Definitions[process] })
}

func withoutWriters(status agentapi.Status) *agentapi.Status {
	status.Processes = slices.DeleteFunc(slices.Clone(status.Processes), func(p agentapi.ProcessStatus) bool {
		return slices.Contains(needWrites, p.Name)
	})
	outdated := slices.ContainsFunc(status.Processes, func(p agentapi.ProcessStatus) bool { return !p.Current })
	if len(status.Processes) > 0 && !outdated {
		status.Applied, status.WaitingFor = true, ""
	}
	return &status
}
