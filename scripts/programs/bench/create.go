package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// olderVersion is what the upgrade starts from.
	olderVersion = "v1.33.4"
)

var create = benchmark{
	parts: []part{
		{"sides", (*bench).sides}, {"life", (*bench).life}, {"upgrade", (*bench).upgrade},
		{"three", func(b *bench, ctx context.Context, _ int) (figures, error) { return b.bySlipway(ctx, 3) }},
	},
	headline: func(median func(part, figure string) float64) figures {
		own := median("sides", "slipway.seconds")
		return figures{
			"seconds": own, "ratioToFloor": own / median("sides", "floor.seconds"), "ratioToKubeadm": own / median("sides", "kubeadm.seconds"),
			"agentMiB": median("life", "agentMiB"),
		}
	},
}

// sides creates one cluster with each of the three methods. A different method goes first in each round.
func (b *bench) sides(ctx context.Context, round int) (figures, error) {
	sides := []struct {
		name string
		run  func(context.Context) (figures, error)
	}{{"slipway", func(ctx context.Context) (figures, error) { return b.bySlipway(ctx, 1) }}, {"floor", b.byScript}, {"kubeadm", b.byKubeadm}}
	all := figures{}
	for i := range sides {
		side := sides[(round+i)%len(sides)]
		if !slices.Contains(b.chosenSides, side.name) {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, 2*time.Minute)
		got, err := side.run(limited)
		if cancel(); err != nil {
			return nil, fmt.Errorf("%s: %w", side.name, err)
		}
		for name, value := range got {
			all[side.name+"."+name] = value
		}
	}
	return all, nil
}

// site is a state directory that is used through the CLI.
type site struct {
	*bench
	home home.Dir
}

func (b *bench) onSite(ctx context.Context, round func(site) (figures, error)) (figures, error) {
	dir, err := os.MkdirTemp(b.dir, "site-")
	if err != nil {
		return nil, err
	}
	s := site{b, home.Dir(dir)}
	got, err := round(s)
	return got, errors.Join(err, b.keepLogs("slipway", dir), s.slipway(context.WithoutCancel(ctx), "", "down", "--purge", "--force", "--yes"))
}

func (s site) slipway(ctx context.Context, stdin string, args ...string) error {
	cmd := exec.CommandContext(ctx, s.program, args...)
	cmd.Env, cmd.Stdin = s.environment(string(s.home)), strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("slipway %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}

func sandboxCluster(version string, controlPlanes int) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: {version: %s,
 controlPlane: {replicas: %d, machine: {driver: sandbox}}, pools: [{name: w, replicas: 2, machine: {driver: sandbox}}]}}`, version, controlPlanes)
}

func (s site) management() (*client.Client, error) {
	to, err := (&target.Flags{Kubeconfig: s.home.Kubeconfig()}).Connect()
	if err != nil {
		return nil, err
	}
	return to.Client, nil
}

// bySlipway starts timing with the command, on a running management plane. Creating the hosts and starting containerd and its images are
// all timed.
func (b *bench) bySlipway(ctx context.Context, controlPlanes int) (figures, error) {
	return b.onSite(ctx, func(s site) (figures, error) {
		if err := errors.Join(s.slipway(ctx, "", "up", "--no-cluster"), b.rest(ctx)); err != nil {
			return nil, err
		}
		api, err := s.management()
		if err != nil {
			return nil, err
		}
		clock := startClock()
		if err := s.slipway(ctx, sandboxCluster(b.release.Version, controlPlanes), "apply", "-f", "-"); err != nil {
			return nil, err
		}
		clock.mark("applied")
		var config *rest.Config
		err = until(ctx, pollEvery, func() error {
			if logs, _ := filepath.Glob(hostFiles(s.home.Sandbox(), "var/log/slipway/containerd.log")); len(logs) == 2+controlPlanes {
				clock.mark("plansSent")
			}
			secret, err := api.Kube.CoreV1().Secrets(metav1.NamespaceDefault).Get(ctx, v1.KubeconfigSecretName("dev"), metav1.GetOptions{})
			if err == nil {
				config, err = workload.Config(secret.Data[v1.KubeconfigKey])
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return b.finish(ctx, clock, config, s.home.Sandbox(), 2+controlPlanes)
	})
}

// life times the commands of a cluster's lifecycle, starting from an empty state directory.
func (b *bench) life(ctx context.Context, _ int) (figures, error) {
	return b.onSite(ctx, func(s site) (got figures, err error) {
		got = figures{}
		step := func(name string, args ...string) {
			if err == nil {
				got[name], err = timed(func() error { return s.slipway(ctx, sandboxCluster(b.release.Version, 1), args...) })
			}
		}
		step("secondsOfAColdUp", "up", "-f", "-")
		step("secondsToAddAWorker", "scale", "dev", "w", "--replicas=3", "--wait")
		// By then each agent has run its drift repair twice, and the server has polled each agent twice.
		if err = errors.Join(err, pause(ctx, 70*time.Second)); err == nil {
			got["agentMiB"], err = s.agentMiB(ctx, "VmRSS")
		}
		if err == nil {
			got["agentAnonymousMiB"], err = s.agentMiB(ctx, "RssAnon")
		}
		step("secondsToDelete", "delete", "cluster", "dev", "--yes")
		return got, err
	})
}

// agentMiB returns the highest value that any worker's agent has in a field of its process status.
func (s site) agentMiB(ctx context.Context, field string) (most float64, _ error) {
	err := sandbox.Each(s.home.Sandbox(), func(network sandbox.Network) error {
		hosts, err := network.Hosts()
		for _, host := range hosts {
			if state, _ := host.State(); strings.HasPrefix(state.Name, "dev-w-") && err == nil {
				var output string
				output, err = on(ctx, host, nil, `grep `+field+` $(grep -la 'agent.ru[n]' /proc/[0-9]*/cmdline | sed s/cmdline/status/) | tr -cd 0-9`)
				kib, parseErr := strconv.ParseFloat(output, 64)
				most, err = max(most, kib/1024), errors.Join(err, parseErr)
			}
		}
		return err
	})
	return most, err
}

func (b *bench) upgrade(ctx context.Context, _ int) (figures, error) {
	if _, err := b.supply(ctx, olderVersion); err != nil {
		return nil, err
	}
	return b.onSite(ctx, func(s site) (figures, error) {
		if err := s.slipway(ctx, sandboxCluster(olderVersion, 1), "up", "-f", "-"); err != nil {
			return nil, err
		}
		seconds, err := timed(func() error {
			return s.slipway(ctx, "", "upgrade", "dev", "--to", b.release.Version, "--yes", "--wait")
		})
		return figures{"seconds": seconds}, err
	})
}
