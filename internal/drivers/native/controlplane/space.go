package controlplane

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/native/etcdspace"
	"slipway.dev/slipway/internal/drivers/native/model"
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

// Space keeps one cluster's etcd within its quota. Package etcdspace decides, and Space carries that out.
type Space struct {
	Cluster *model.Cluster
	// Jobs outlasts the step. It maps a cluster's drivers.Ref to its *spaceJob.
	Jobs *sync.Map
}

// spaceJob is a call to etcd that continues between steps. A new server repeats the call, which is safe.
type spaceJob struct {
	step etcdspace.Step
	done chan struct{}
	err  error
}

// describeSpace describes the voting members. It returns false if none has a quorum.
func describeSpace(c *model.Cluster) (space etcdspace.Cluster, quorate bool) {
	through := c.Nodes.First((*model.Node).EtcdUp)
	if through == nil {
		return space, false
	}
	for _, listed := range through.Etcd.Members {
		if listed.Learner {
			continue
		}
		member := etcdspace.Member{Name: listed.Name}
		if n := c.Nodes.First(func(n *model.Node) bool { return n.EtcdUp() && n.Etcd.MemberID == listed.ID }); n != nil {
			member = spaceMember(n, c.Request.Config)
			space.NoSpace = space.NoSpace || n.Etcd.NoSpace()
			space.OtherAlarm = space.OtherAlarm || len(n.Etcd.OtherAlarms()) > 0
		}
		space.Members = append(space.Members, member)
	}
	return space, true
}

func spaceMember(n *model.Node, config drivers.Configuration) etcdspace.Member {
	member := etcdspace.Member{
		Name: n.Name, Healthy: true, Leader: model.EtcdRole(n) == v1.EtcdLeader, FreeDisk: int64(min(n.Status.FreeBytes, math.MaxInt64)),
		Size: n.Etcd.DatabaseBytes, InUse: n.Etcd.InUseBytes, Quota: n.Etcd.QuotaBytes, Revision: n.Etcd.Revision,
	}
	// An agent of the first release reports no quota. The configuration's holds unless etcd has yet to restart for it.
	if member.Quota == 0 && !n.Disrupts() {
		member.Quota = nodeconfig.EtcdQuota(config)
	}
	return member
}

func (s Space) job() *spaceJob {
	found, _ := s.Jobs.Load(s.Cluster.Request.Cluster)
	job, _ := found.(*spaceJob)
	return job
}

// Reclaim takes one step of compaction, defragmentation or disarming, and ends the engine's step if it does.
// It starts none while a change is advancing.
func (s Space) Reclaim(ctx context.Context, advancing bool) (out model.Outcome) {
	c := s.Cluster
	if job := s.job(); job != nil {
		return s.await(job)
	}
	space, quorate := describeSpace(c)
	restarting := c.Nodes.Some(func(n *model.Node) bool { return n.Core() && n.Result.Restarting })
	if !quorate || advancing || restarting || c.State.Restore != nil {
		return out
	}
	space.Postpone = c.Request.Hold != "" || c.State.Upgrade != nil || c.State.Busy() != ""
	step := etcdspace.Next(space, c.State.EtcdSpace, c.Now)
	switch step.Action {
	case etcdspace.None:
		return out
	case etcdspace.StartRound, etcdspace.EndRound:
		c.State.EtcdSpace = c.State.EtcdSpace.After(step, c.Now)
		out.Advance("etcd to be defragmented")
		out.EndStep = true
		return out
	}
	return s.await(s.start(ctx, step))
}

func (s Space) start(ctx context.Context, step etcdspace.Step) *spaceJob {
	agent := s.Cluster.Nodes.First(func(n *model.Node) bool { return n.Etcd != nil && n.Name == step.Member.Name }).Conn
	job := &spaceJob{step: step, done: make(chan struct{})}
	key, jobs := s.Cluster.Request.Cluster, s.Jobs
	jobs.Store(key, job)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spaceJobLimit)
		defer cancel()
		_, job.err = agent.Etcd(ctx, agentapi.EtcdRequest{Action: spaceRequests[step.Action]})
		close(job.done)
		// No step collects the result if the cluster is deleted.
		time.AfterFunc(time.Hour, func() { jobs.CompareAndDelete(key, job) })
	}()
	return job
}

func (s Space) await(job *spaceJob) model.Outcome {
	c, step := s.Cluster, job.step
	what := fmt.Sprintf("etcd on %s to %s", step.Member.Name, step.Action)
	out := model.Outcome{EndStep: true}
	select {
	case <-job.done:
	case <-time.After(spaceJobMoment):
		out.WaitInstead(time.Second, what)
		out.Explain(defragmentingWait(step.Member.Name))
		return out
	}
	s.Jobs.Delete(c.Request.Cluster)
	if job.err != nil {
		failure := fmt.Sprintf("machine %s: %v", step.Member.Name, job.err)
		c.State.EtcdSpace = c.State.EtcdSpace.AfterFailure(failure, c.Now)
		out.Warn("EtcdMaintenanceFailed", failure)
		out.WaitInstead(5*time.Second, what)
		return out
	}
	c.State.EtcdSpace = c.State.EtcdSpace.After(step, c.Now)
	switch step.Action {
	case etcdspace.Defragment:
		out.Event("EtcdDefragmented", "etcd on machine "+step.Member.Name+" has been defragmented")
	case etcdspace.Disarm:
		out.Event("EtcdAlarmDisarmed", "etcd is below its quota and takes writes again")
	}
	out.Advance(what)
	return out
}

// Defragmenting reports whether a machine's etcd member is busy, and has not failed, if it answers no read.
func (s Space) Defragmenting(n *model.Node) bool {
	if n.Status != nil && n.Status.Defragmenting {
		return true
	}
	// An agent of the first release does not say so.
	job := s.job()
	if job == nil {
		return false
	}
	select {
	case <-job.done:
		return false
	default:
		return job.step.Member.Name == n.Name
	}
}

// needWrites are the processes that may not start, or stay up, while etcd takes no write.
var needWrites = []string{nodeconfig.APIServer, nodeconfig.ControllerManager, nodeconfig.Scheduler}

// NoteAlarm records the NOSPACE alarm, and lets a change that may end it reach every member. The alarm can be
// disarmed only after the last has the higher quota, so the processes that it has taken down must neither hold up
// that change nor fail it. They are left out of this step's view, unless the change restarts one of them.
func NoteAlarm(c *model.Cluster) {
	if space, quorate := describeSpace(c); quorate {
		c.State.EtcdSpace = c.State.EtcdSpace.WithAlarm(space.NoSpace)
	}
	if !c.State.EtcdSpace.Alarm || !c.Nodes.WithRole(v1.RoleEtcd).Some((*model.Node).Disrupts) {
		return
	}
	if c.Nodes.Some(func(n *model.Node) bool { return n.Disrupts() && len(n.Changes(needWrites...)) > 0 }) {
		return
	}
	for _, n := range c.Nodes.WithRole(v1.RoleControlPlane) {
		if n.Status != nil && n.Staying() {
			n.Status = withoutWriters(*n.Status)
		}
	}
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
