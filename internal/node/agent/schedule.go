package agent

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/statefile"
)

const (
	scheduleEvery = 2 * time.Second
	scheduleRetry = time.Minute
)

// scheduler takes an agent's scheduled snapshots. etcd's leader takes and uploads each one, and the server copies it
// to the other members. A member that gets no copy, as when the server is off, takes its own.
type scheduler struct {
	agent *Agent
	// saved names the last snapshot that needs nothing more.
	saved string
	// dueSince is when the snapshot that is due was first noticed, and retryAt when a failure is tried again.
	dueSince, retryAt time.Time
}

func (a *Agent) keepSchedule(ctx context.Context) {
	s := &scheduler{agent: a}
	wait.UntilWithContext(ctx, s.step, scheduleEvery)
}

func (s *scheduler) step(ctx context.Context) {
	plan, _ := s.agent.current()
	if plan == nil || plan.Snapshots == nil || plan.Snapshots.Schedule == "" {
		s.report(nil)
		return
	}
	now := time.Now()
	if now.Before(s.retryAt) {
		return
	}
	newest, due, err := s.agent.nextSnapshot(plan, now)
	if err != nil {
		s.report(err)
		return
	}
	isDue := !now.Before(due)
	if !isDue {
		s.dueSince = time.Time{}
	}
	if !isDue && newest == s.saved {
		return
	}
	view, err := s.agent.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
	// A member that is cut off would push the good snapshots out with copies of stale data.
	if err != nil || !view.Healthy {
		return
	}
	follower := view.LeaderID != view.MemberID
	request := agentapi.SnapshotRequest{Name: newest, Trigger: snapshot.Scheduled, NoUpload: follower}
	if isDue {
		if s.dueSince.IsZero() {
			s.dueSince = now
		}
		if follower && now.Sub(s.dueSince) < plan.Snapshots.Policy().FollowerDelay(due) {
			return
		}
		request.Name = snapshot.NewName(plan.Snapshots.Origin.Cluster, now)
	}
	if request.Name != "" {
		err = s.agent.save(ctx, request)
	}
	if err == nil {
		s.saved = request.Name
	}
	s.report(err)
}

func (s *scheduler) report(err error) {
	problem := ""
	if err != nil {
		logrus.WithError(err).Error("The scheduled snapshot has failed")
		problem, s.retryAt = err.Error(), time.Now().Add(scheduleRetry)
	}
	s.agent.note(func() { s.agent.snapshotProblem = problem })
}

// nextSnapshot names the newest scheduled snapshot, if there is one, and says when the next is due.
// It goes by times that are on the disk, so a restart postpones nothing.
func (a *Agent) nextSnapshot(plan *agentapi.NodeConfig, now time.Time) (newest string, due time.Time, err error) {
	var last snapshot.Manifest
	a.note(func() { last = snapshot.NewestScheduled(agentapi.Manifests(a.snapshots, plan.ClusterID)) })
	since := last.TakenAt
	if last.Name == "" {
		file := filepath.Join(a.options.DataDir, "scheduled.json")
		since, err = statefile.Read[time.Time](file, stateVersion)
		if errors.Is(err, fs.ErrNotExist) {
			since, err = now, statefile.Write(file, stateVersion, now)
		}
		if err != nil {
			return "", due, err
		}
	}
	due, err = plan.Snapshots.Policy().Next(since)
	return last.Name, due, err
}
