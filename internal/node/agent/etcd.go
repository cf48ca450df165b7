package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor/probe"
)

const (
	etcdReadTimeout       = 3 * time.Second
	etcdChangeTimeout     = 15 * time.Second
	etcdDefragmentTimeout = 30 * time.Minute
)

// Etcd implements agentapi.Agent.
func (a *Agent) Etcd(ctx context.Context, r agentapi.EtcdRequest) (agentapi.EtcdStatus, error) {
	if r.Action == agentapi.EtcdDefragment {
		// etcd finishes a defragmentation even if the caller disconnects, and the agent must know how long it runs.
		detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), etcdDefragmentTimeout)
		defer cancel()
		ctx = detached
		a.defragmentations.Add(1)
		defer a.defragmentations.Add(-1)
	}
	client, err := a.etcdClient(ctx)
	if err != nil {
		return agentapi.EtcdStatus{}, err
	}
	defer func() { _ = client.Close() }()
	if err := changeEtcd(ctx, client, r); err != nil {
		return agentapi.EtcdStatus{}, fmt.Errorf("etcd %s: %w", r.Action, err)
	}
	return etcdStatus(ctx, client, client.Endpoints()[0])
}

func (a *Agent) etcdClient(ctx context.Context) (*clientv3.Client, error) {
	config, _ := a.current()
	if config == nil || config.Etcd == nil {
		return nil, errors.New("this host runs no etcd")
	}
	tlsConfig, err := probe.TLSConfig(config.Etcd.CAFile, config.Etcd.ClientFile)
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{Endpoints: []string{config.Etcd.URL}, TLS: tlsConfig, Context: ctx, Logger: zap.NewNop()})
}

func changeEtcd(ctx context.Context, client *clientv3.Client, r agentapi.EtcdRequest) (err error) {
	// These two have no fixed timeout, because their duration grows with the database.
	switch r.Action {
	case agentapi.EtcdDefragment:
		_, err = client.Defragment(ctx, client.Endpoints()[0])
		return err
	case agentapi.EtcdCompact:
		return compactEtcd(ctx, client)
	}
	ctx, cancel := context.WithTimeout(ctx, etcdChangeTimeout)
	defer cancel()
	var doneAlready error
	switch r.Action {
	case agentapi.EtcdGetStatus:
		return nil
	case agentapi.EtcdDisarm:
		_, err = client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
	case agentapi.EtcdAddLearner:
		doneAlready = rpctypes.ErrPeerURLExist
		_, err = client.MemberAddAsLearner(ctx, []string{r.PeerURL})
	case agentapi.EtcdPromote:
		doneAlready = rpctypes.ErrMemberNotLearner
		_, err = client.MemberPromote(ctx, r.MemberID)
	case agentapi.EtcdRemove:
		doneAlready = rpctypes.ErrMemberNotFound
		_, err = client.MemberRemove(ctx, r.MemberID)
	case agentapi.EtcdMoveLeader:
		doneAlready = rpctypes.ErrNotLeader
		_, err = client.MoveLeader(ctx, r.MemberID)
	default:
		return errors.ErrUnsupported
	}
	if errors.Is(err, doneAlready) {
		return nil
	}
	for _, early := range []error{
		rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrUnhealthy, rpctypes.ErrTooManyLearners,
		rpctypes.ErrMemberNotEnoughStarted, rpctypes.ErrLeaderChanged,
	} {
		if errors.Is(err, early) {
			return fmt.Errorf("%w: %w", agentapi.ErrEtcdNotYet, err)
		}
	}
	return err
}

// compactEtcd returns once the history is gone from this member's database.
func compactEtcd(ctx context.Context, client *clientv3.Client) error {
	own, err := client.Status(ctx, client.Endpoints()[0])
	if err != nil {
		return err
	}
	_, err = client.Compact(ctx, own.Header.Revision, clientv3.WithCompactPhysical())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

func etcdStatus(ctx context.Context, client *clientv3.Client, endpoint string) (agentapi.EtcdStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdReadTimeout)
	defer cancel()
	own, err := client.Status(ctx, endpoint)
	if err != nil {
		return agentapi.EtcdStatus{}, fmt.Errorf("ask etcd for its status: %w", err)
	}
	status := agentapi.EtcdStatus{
		ClusterID: own.Header.ClusterId, MemberID: own.Header.MemberId, LeaderID: own.Leader, Learner: own.IsLearner,
		DatabaseBytes: own.DbSize, InUseBytes: own.DbSizeInUse, QuotaBytes: own.DbSizeQuota, Revision: own.Header.Revision,
		Alarms: own.Errors, Version: own.Version,
	}
	if status.Learner || status.LeaderID == 0 {
		return status, nil
	}
	// The list is a linearizable read, so an answer also proves a quorum.
	if list, err := client.MemberList(ctx); err == nil {
		status.Healthy = true
		for _, member := range list.Members {
			if len(member.PeerURLs) > 0 {
				status.Members = append(status.Members, agentapi.EtcdMember{ID: member.ID, Name: member.Name, PeerURL: member.PeerURLs[0], Learner: member.IsLearner})
			}
		}
	}
	return status, nil
}
