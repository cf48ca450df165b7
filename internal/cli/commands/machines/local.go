package machines

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/mod/semver"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agent"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/atomicfile"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// localCommands are for root on a node, and work while the management cluster is down.
func (c commands) localCommands() []*cobra.Command {
	var node agentapi.Agent
	var config agentapi.NodeConfig
	var all []*cobra.Command
	add := func(use, short string, args cobra.PositionalArgs, run func(ctx context.Context, args []string) error) *cobra.Command {
		all = append(all, &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) (err error) {
			if node, config, err = agent.Local(); err != nil {
				return err
			}
			return run(cmd.Context(), args)
		}})
		return all[len(all)-1]
	}
	var format *output.Format
	format = output.AddFlag(add("status", "Show this node's processes, snapshots and repairs", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return c.localStatus(ctx, node, *format)
	}))
	var show func(agentapi.Agent, []string) error
	logs := add("logs [PROCESS]", "Read the log of one of this node's processes", cobra.MaximumNArgs(1), func(_ context.Context, args []string) error {
		return show(node, args)
	})
	show = c.logFlags(logs)
	add("kubeconfig", "Print an administrator's kubeconfig that is valid for eight hours", cobra.NoArgs, func(context.Context, []string) error {
		text, err := nodeconfig.AdminKubeconfig(config, 8*time.Hour, time.Now())
		if err == nil {
			_, err = c.ui.Stdout.Write(text)
		}
		return err
	})
	add("snapshot [SNAPSHOT]", "Take a snapshot of this node's etcd member", cobra.MaximumNArgs(1), func(ctx context.Context, args []string) error {
		name := append(args, snapshot.NewName("local", time.Now()))[0]
		if _, err := os.Stat(path.Join(agentapi.SnapshotDir, name+snapshot.Suffix)); err == nil {
			return fmt.Errorf("this node has a snapshot %s already; choose another name", name)
		}
		err := c.untilDone(ctx, "Taking the snapshot "+name, func() (bool, error) {
			return node.Snapshot(ctx, agentapi.SnapshotRequest{Name: name, Trigger: snapshot.Manual})
		})
		if err == nil {
			c.ui.Say("%s", path.Join(agentapi.SnapshotDir, name+snapshot.Suffix))
		}
		return err
	})
	const restoreHelp = "Restore a snapshot on this node as the only etcd member, after quorum is lost"
	restore := add("restore SNAPSHOT|FILE", restoreHelp, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return c.localRestore(ctx, node, config, args[0])
	})
	c.ui.YesFlag(restore)
	actions := []string{"members", "alarms", "defragment", "disarm"}
	add("etcd ["+strings.Join(actions, "|")+"]", "Show etcd's members and alarms, defragment this member, or clear the alarms",
		cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		func(ctx context.Context, args []string) error {
			return c.localEtcd(ctx, node, append(args, "members")[0])
		}).ValidArgs = actions
	add("hold", "Keep the agent from repairing or changing this node's files", cobra.NoArgs, func(context.Context, []string) error {
		if err := atomicfile.Write(agentapi.HoldFile, nil, 0o600); err != nil {
			return err
		}
		c.ui.Say("This node is on hold until `slipway node release`.")
		return nil
	})
	add("release", "End the hold; files that differ from the node config are repaired", cobra.NoArgs, func(context.Context, []string) error {
		return os.RemoveAll(agentapi.HoldFile)
	})
	return all
}

func (c commands) untilDone(ctx context.Context, step string, call func() (done bool, err error)) error {
	return c.ui.Steps.Run(step, func() error {
		return wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) { return call() })
	})
}

func (c commands) localStatus(ctx context.Context, node agentapi.Agent, format output.Format) error {
	status, err := node.Status(ctx)
	if err != nil {
		return fmt.Errorf("the agent does not answer; its log is in %s: %w", agentapi.LogDir, err)
	}
	if format.Structured() {
		return output.Encode(c.ui.Stdout, format, status)
	}
	err = c.showProcesses(status)
	if status.Held {
		c.ui.Say("On hold: no file is repaired until `slipway node release`.")
	}
	for _, drift := range status.Drift {
		c.ui.Say("Repaired: %s, at %s", drift.Path, drift.At.Format(time.RFC3339))
	}
	for _, s := range status.Snapshots {
		c.ui.Say("Snapshot: %s, of %s, taken at %s", s.Name, s.Version, s.TakenAt.Format(time.RFC3339))
	}
	if status.SnapshotProblem != "" {
		c.ui.Say("The last scheduled snapshot has failed: %s", status.SnapshotProblem)
	}
	return err
}

func (c commands) localEtcd(ctx context.Context, node agentapi.Agent, what string) error {
	action := cmp.Or(map[string]agentapi.EtcdAction{"defragment": agentapi.EtcdDefragment, "disarm": agentapi.EtcdDisarm}[what], agentapi.EtcdGetStatus)
	status, err := node.Etcd(ctx, agentapi.EtcdRequest{Action: action})
	switch {
	case err != nil:
		return err
	case what != "members":
		c.ui.Say("Database: %s MiB. Alarms: %s.", fmt.Sprintf("%.1f", float64(status.DatabaseBytes)/(1<<20)), cmp.Or(strings.Join(status.Alarms, "; "), "none"))
		return nil
	case !status.Healthy:
		return errors.New("this member runs and has no quorum, so it cannot say who the members are")
	}
	var rows [][]string
	for _, member := range status.Members {
		role := v1.EtcdVoter
		if member.Learner {
			role = v1.EtcdLearner
		}
		if member.ID == status.LeaderID {
			role = v1.EtcdLeader
		}
		rows = append(rows, []string{member.Name, string(role), member.PeerURL})
	}
	return output.Table(c.ui.Stdout, []string{"MEMBER", "ROLE", "PEER"}, rows)
}

// localRestore cannot decrypt a snapshot's sealed state, so it accepts only a snapshot that fits this node's current version and keys.
func (c commands) localRestore(ctx context.Context, node agentapi.Agent, config agentapi.NodeConfig, source string) error {
	if config.Snapshots == nil {
		return errors.New("this host runs no etcd")
	}
	if snapshot.CheckName(source) == nil && !strings.HasSuffix(source, snapshot.Suffix) {
		source = path.Join(agentapi.SnapshotDir, source+snapshot.Suffix)
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	own := config.Snapshots.Origin
	read, err := snapshot.Verify(file)
	view, _ := node.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
	unknownKey := func(key string) bool { return !slices.Contains(own.Keys, key) }
	switch {
	case err != nil:
	case read.ClusterID != own.ClusterID:
		err = fmt.Errorf("it belongs to another cluster, %s", read.Cluster)
	case semver.MajorMinor(read.Version) != semver.MajorMinor(own.Version) || slices.ContainsFunc(read.Keys, unknownKey):
		err = errors.New("it is from before an upgrade or a rotation of keys, which only `slipway snapshot restore` can go back past")
	case view.Healthy && len(view.Members) > 1, !view.Healthy && agent.AnyAPIServerReady(ctx, config):
		err = errors.New("the cluster has a quorum, which would live on beside this member; use `slipway snapshot restore`, or stop the other etcd machines first")
	}
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was stopped", source, err)
	}
	if err := c.ui.Confirm(ctx, c.ui.Yes, "All that was written since the snapshot will be lost, and the other etcd machines must stay off. Go on?"); err != nil {
		return err
	}
	if err := node.PutSnapshot(ctx, read.Name, io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return err
	}
	request := agentapi.Reset{ID: agentapi.LocalRestore + rand.Text(), Wipe: true, Snapshot: read.Name, Name: own.Machine, PeerURL: nodeconfig.OwnPeerURL(config)}
	return c.untilDone(ctx, "Restoring "+read.Name, func() (bool, error) { return node.Reset(ctx, request) })
}
