package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/kube/workload"
)

// pollEvery is how often the benchmark polls an API server.
const pollEvery = 50 * time.Millisecond

// clock records a timeline.
type clock struct {
	started time.Time
	spent   map[int]spent
	mu      sync.Mutex
	marks   figures
}

func startClock() *clock { return &clock{spent: spentNow(), started: time.Now(), marks: figures{}} }

// spent returns the CPU time of a process, including its children that have exited.
type spent struct {
	program string
	seconds float64
}

func spentNow() map[int]spent {
	all := map[int]spent{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		stat, err := process.Stat()
		args, _ := process.CmdLine()
		if err != nil || len(args) == 0 {
			continue
		}
		program := filepath.Base(args[0])
		if program == "slipway" && len(args) > 1 {
			program = args[1]
		}
		if strings.Contains(args[0], "/plane/") {
			program = "management." + program
		}
		all[process.PID] = spent{program, stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/100}
	}
	return all
}

// stop adds the CPU time that each binary has used since the start.
func (c *clock) stop() figures {
	c.mark("seconds")
	for pid, now := range spentNow() {
		program := "other"
		if slices.Contains([]string{"agent", "bench", "etcd", "containerd"}, now.program) ||
			strings.HasPrefix(now.program, "kube") || strings.HasPrefix(now.program, "management") {
			program = now.program
		}
		c.marks["cpu."+program] += now.seconds - c.spent[pid].seconds
		c.marks["cpu"] += now.seconds - c.spent[pid].seconds
	}
	return c.marks
}

// mark records the first time that a milestone is observed.
func (c *clock) mark(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, seen := c.marks[name]; !seen {
		c.marks[name] = time.Since(c.started).Seconds()
	}
}

// hostFiles returns the glob pattern for a path in every host under a directory of networks.
func hostFiles(networks, path string) string {
	return filepath.Join(networks, "*", "hosts", "*", "root", path)
}

// resolver sends queries without waiting for the previous response, because a query that is sent too early gets none. It reports through a
// file, which is visible sooner than the pod's status would be.
const resolver = `until test -e /out/resolved; do
  (nslookup -type=a kubernetes.default.svc.cluster.local | grep -q '^Address: 10.43.0.1$' && touch /out/resolved) &
  sleep 0.1
done`

func (b *bench) resolverPod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "resolver"}, Spec: corev1.PodSpec{
		ServiceAccountName: "resolver", AutomountServiceAccountToken: new(false), RestartPolicy: corev1.RestartPolicyNever,
		Volumes: []corev1.Volume{{Name: "out", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/tmp"}}}},
		Containers: []corev1.Container{{
			Name: "resolver", Image: release.ImageName("", release.ImageCheck, b.release.Version), Command: []string{"sh", "-c", resolver},
			VolumeMounts: []corev1.VolumeMount{{Name: "out", MountPath: "/out"}},
		}},
	}}
}

// finish is the same for every method. It creates a pod as soon as the API server accepts one. It stops timing when all nodes are Ready and
// that pod, on a worker, has resolved a Service's name.
func (b *bench) finish(ctx context.Context, c *clock, config *rest.Config, networks string, nodes int) (figures, error) {
	config.QPS, config.ContentType = -1, "application/vnd.kubernetes.protobuf"
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	core := kube.CoreV1()
	err = until(ctx, pollEvery, func() error {
		_, err := core.ServiceAccounts(metav1.NamespaceDefault).Create(ctx,
			&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "resolver"}}, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			_, err = core.Pods(metav1.NamespaceDefault).Create(ctx, b.resolverPod(), metav1.CreateOptions{})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.mark("podCreated")
	var group errgroup.Group
	group.Go(func() error {
		defer c.mark("nodesReady")
		return until(ctx, 2*pollEvery, func() error {
			list, err := core.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
			if err != nil || len(list.Items) < nodes {
				return errors.Join(errors.New("not all nodes have registered"), err)
			}
			c.mark("nodesRegistered")
			for i := range list.Items {
				if !workload.Ready(&list.Items[i]) {
					return fmt.Errorf("node %s is not Ready", list.Items[i].Name)
				}
			}
			return nil
		})
	})
	group.Go(func() error {
		defer c.mark("resolved")
		return until(ctx, pollEvery/2, func() error {
			if logs, _ := filepath.Glob(hostFiles(networks, "var/log/pods/default_resolver_*/resolver/0.log")); len(logs) > 0 {
				c.mark("podRunning")
			}
			if told, _ := filepath.Glob(hostFiles(networks, "var/tmp/resolved")); len(told) == 0 {
				return errors.New("the pod has not resolved the name")
			}
			return nil
		})
	})
	err = group.Wait()
	return c.stop(), err
}
