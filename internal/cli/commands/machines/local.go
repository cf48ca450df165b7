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

// localCommands are what root on a node has with the management plane down.
func (c commands) localCommands() []*cobra.Command {
	var node agentapi.Agent
	var plan agentapi.NodeConfig
	var all []*cobra.Command
	add := func(use, short string, args cobra.PositionalArgs, run func(ctx context.Context, args []string) error) *cobra.Command {
		all = append(all, &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) (err error) {
			if node, plan, err = agent.Local(); err != nil {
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
	show = c.logFlags(add("logs [PROCESS]", "Read the log of one of this node's processes", cobra.MaximumNArgs(1), func(_ context.Context, args []string) error { return show(node, args) }))
	add("kubeconfig", "Print an administrator's kubeconfig that lasts eight hours", cobra.NoArgs, func(context.Context, []string) error {
		text, err := nodeconfig.AdminKubeconfig(plan, 8*time.Hour, time.Now())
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
	c.ui.YesFlag(add("restore SNAPSHOT|FILE", "Make this node a lone etcd member with a snapshot's data, once the quorum is lost", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return c.localRestore(ctx, node, plan, args[0])
	}))
	actions := []string{"members", "alarms", "defragment", "disarm"}
	add("etcd ["+strings.Join(actions, "|")+"]", "Show etcd's members and alarms, defragment this member, or clear the alarms", cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		func(ctx context.Context, args []string) error {
			return c.localEtcd(ctx, node, append(args, "members")[0])
		}).ValidArgs = actions
	add("hold", "Keep the agent from repairing or changing this node's files", cobra.NoArgs, func(context.Context, []string) error {
		c.ui.Say("This node is on hold until `slipway node release`.")
		return atomicfile.Write(agentapi.HoldFile, nil, 0o600)
	})
	add("release", "End the hold; files that differ from the plan are put back", cobra.NoArgs, func(context.Context, []string) error { return os.RemoveAll(agentapi.HoldFile) })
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
		role := map[bool]v1.EtcdRole{true: v1.EtcdLearner, false: v1.EtcdVoter}[member.Learner]
		if member.ID == status.LeaderID {
			role = v1.EtcdLeader
		}
		rows = append(rows, []string{member.Name, string(role), member.PeerURL})
	}
	return output.Table(c.ui.Stdout, []string{"MEMBER", "ROLE", "PEER"}, rows)
}

// localRestore has no key to what is sealed, so it takes only a snapshot that this node can run on as it is.
func (c commands) localRestore(ctx context.Context, node agentapi.Agent, plan agentapi.NodeConfig, source string) error {
	if plan.Snapshots == nil {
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
	own := plan.Snapshots.Origin
	read, err := snapshot.Verify(file)
	switch view, _ := node.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus}); {
	case err != nil:
	case read.ClusterID != own.ClusterID:
		err = fmt.Errorf("it belongs to another cluster, %s", read.Cluster)
	case semver.MajorMinor(read.Version) != semver.MajorMinor(own.Version) || slices.ContainsFunc(read.Keys, func(key string) bool { return !slices.Contains(own.Keys, key) }):
		err = errors.New("it is from before an upgrade or a rotation of keys, which only `slipway snapshot restore` can go back past")
	case view.Healthy && len(view.Members) > 1, !view.Healthy && agent.AnyAPIServerReady(ctx, plan):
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
	request := agentapi.Reset{ID: agentapi.LocalRestore + rand.Text(), Wipe: true, Snapshot: read.Name, Name: own.Machine, PeerURL: nodeconfig.OwnPeerURL(plan)}
	return c.untilDone(ctx, "Restoring "+read.Name, func() (bool, error) { return node.Reset(ctx, request) })
}
