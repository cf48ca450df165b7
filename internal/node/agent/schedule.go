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
	// saved is the name of the last snapshot that is complete, including its upload.
	saved string
	// dueSince is when the due snapshot was first noticed, and retryAt is when a failed one is retried.
	dueSince, retryAt time.Time
}

func runSchedule(ctx context.Context, a *Agent) {
	s := &scheduler{agent: a}
	wait.UntilWithContext(ctx, s.step, scheduleEvery)
}

func (s *scheduler) step(ctx context.Context) {
	config, _ := s.agent.current()
	if config == nil || config.Snapshots == nil || config.Snapshots.Schedule == "" {
		s.report(nil)
		return
	}
	now := time.Now()
	if now.Before(s.retryAt) {
		return
	}
	newest, due, err := s.nextSnapshot(config, now)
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
	// Skip a member without quorum. Its snapshots of stale data would push the good ones out of the retention.
	if err != nil || !view.Healthy {
		return
	}
	follower := view.LeaderID != view.MemberID
	request := agentapi.SnapshotRequest{Name: newest, Trigger: snapshot.Scheduled, NoUpload: follower}
	if isDue {
		if s.dueSince.IsZero() {
			s.dueSince = now
		}
		if follower && now.Sub(s.dueSince) < config.Snapshots.Policy().FollowerDelay(due) {
			return
		}
		request.Name = snapshot.NewName(config.Snapshots.Origin.Cluster, now)
	}
	if request.Name != "" {
		err = snapshotter{s.agent}.save(ctx, request)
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
		problem = err.Error()
		s.retryAt = time.Now().Add(scheduleRetry)
	}
	s.agent.withLock(func() { s.agent.snapshotProblem = problem })
}

// nextSnapshot returns the name of the newest scheduled snapshot, if any, and when the next one is due.
// It uses times that are stored on disk, so a restart does not postpone a snapshot.
func (s *scheduler) nextSnapshot(config *agentapi.NodeConfig, now time.Time) (newest string, due time.Time, err error) {
	a := s.agent
	var last snapshot.Manifest
	a.withLock(func() { last = snapshot.NewestScheduled(agentapi.Manifests(a.snapshots, config.ClusterID)) })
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
	due, err = config.Snapshots.Policy().Next(since)
	return last.Name, due, err
}
