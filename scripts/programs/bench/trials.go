package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/server/embedded"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	trialSize = 1000
	// idleFor spans one periodic maintenance of every cluster, and twenty health polls of each cluster and machine.
	idleFor = 10 * time.Minute
)

// idle measures an idle fleet, and then restarts its server.
func (b *bench) idle(ctx context.Context, _ int) (figures, error) {
	return b.onPlane(ctx, func(p *plane, s *server) (figures, error) {
		if err := p.build(ctx, trialSize, nil); err != nil {
			return nil, err
		}
		built, builtErr := p.readAtRest(ctx, s)
		profiled := p.profile(ctx, s, "idle", idleFor)
		waitErr := pause(ctx, idleFor)
		idle, idleErr := p.read(ctx, s)
		if err := errors.Join(builtErr, waitErr, idleErr, profiled()); err != nil {
			return nil, err
		}
		s.kill()
		restart, err := timed(func() (err error) { s, err = p.startServer(ctx, "first", "/caughtup"); return err })
		if err != nil {
			return nil, err
		}
		waitErr = pause(ctx, 35*time.Second)
		restarted, readErr := p.read(ctx, s)
		changes, err := s.driverChanges(ctx)
		return figures{
			"writes":           idle.writes - built.writes,
			"percentOfACore":   100 * (idle.seconds[embedded.Server] - built.seconds[embedded.Server]) / idle.at.Sub(built.at).Seconds(),
			"secondsToCatchUp": restart, "writesAfterARestart": restarted.clusterWrites - idle.clusterWrites, "driverChangesAfterARestart": changes,
		}, errors.Join(waitErr, readErr, err)
	})
}

// delay gives a cluster a third worker, and measures the time until the driver has created it.
func (p *plane) delay(ctx context.Context, cluster string) (float64, error) {
	machines := p.Machines(metav1.NamespaceDefault)
	selected := metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster}
	old, err := machines.List(ctx, selected)
	if err != nil {
		return 0, err
	}
	selected.ResourceVersion = old.ResourceVersion
	changes, err := machines.Watch(ctx, selected)
	if err != nil {
		return 0, err
	}
	defer changes.Stop()
	return timed(func() error {
		patch := []byte(`[{"op": "replace", "path": "/spec/pools/0/replicas", "value": 3}]`)
		if _, err := p.Clusters(metav1.NamespaceDefault).Patch(ctx, cluster, types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
		for event := range changes.ResultChan() {
			if m, ok := event.Object.(*v1.Machine); ok && m.Spec.ProviderID != "" &&
				!slices.ContainsFunc(old.Items, func(o v1.Machine) bool { return o.Name == m.Name }) {
				return nil
			}
		}
		return fmt.Errorf("cluster %s got no machine", cluster)
	})
}

// sickCluster fails or hangs, in its machine driver or in its engine.
func sickCluster(i int) *v1.Cluster {
	cluster := simulatedCluster("sick" + strconv.Itoa(i))
	config := &runtime.RawExtension{Raw: []byte([]string{`{"fail": "out of capacity"}`, `{"hang": true}`}[i%2])}
	if i%4 < 2 {
		cluster.Spec.ControlPlane.Machine.Config, cluster.Spec.Pools[0].Machine.Config = config, config
	} else {
		cluster.Spec.Engine.Driver, cluster.Spec.Engine.Config = "simulated", config
	}
	return cluster
}

// sick times changes to healthy clusters, before and after the same number of failing clusters is added.
func (b *bench) sick(ctx context.Context, _ int) (figures, error) {
	const half = trialSize / 2
	return b.onPlane(ctx, func(p *plane, s *server) (figures, error) {
		next := 0
		delays := func(count int) (spread, error) {
			var all []float64
			for range count {
				delay, err := p.delay(ctx, "c"+strconv.Itoa(next))
				if err := errors.Join(err, pause(ctx, 2*time.Second)); err != nil {
					return spread{}, err
				}
				all, next = append(all, 1000*delay), next+1
			}
			return spreadOf(all), nil
		}
		if err := p.build(ctx, half, nil); err != nil {
			return nil, err
		}
		_, restErr := p.readAtRest(ctx, s)
		usual, usualErr := delays(15)
		createErr := inParallel(ctx, half, func(ctx context.Context, i int) error {
			_, err := p.Clusters(metav1.NamespaceDefault).Create(ctx, sickCluster(i), metav1.CreateOptions{})
			return err
		})
		if err := errors.Join(restErr, usualErr, createErr); err != nil {
			return nil, err
		}
		err := until(ctx, 2*time.Second, func() error {
			last, err := p.Machines(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=sick" + strconv.Itoa(half-1)})
			if err == nil && len(last.Items) < 3 {
				err = errors.New("the last sick cluster has not been begun")
			}
			return err
		})
		// These span the two minutes after which a hanging call is canceled and repeated.
		beside, besideErr := delays(65)
		return figures{
			"usualMilliseconds": usual.Median, "usualLongestMilliseconds": usual.Max, "milliseconds": beside.Median,
			"longestMilliseconds": beside.Max, "ratio": beside.Median / usual.Median,
		}, errors.Join(err, besideErr)
	})
}

// roll replaces every worker of a small cluster and of a large one, a tenth at a time.
func (b *bench) roll(ctx context.Context, _ int) (figures, error) {
	const small, large = 500, 2000
	got := figures{}
	for _, size := range []int{small, large} {
		_, err := b.onPlane(ctx, func(p *plane, s *server) (figures, error) {
			clusters, cluster := p.Clusters(metav1.NamespaceDefault), simulatedCluster("large")
			// The default pod range has room for 256 nodes.
			cluster.Spec.Network.PodCIDRs = []string{"10.128.0.0/10"}
			cluster.Spec.Pools[0].Replicas, cluster.Spec.Pools[0].Strategy.MaxSurge = new(int32(size)), new(intstr.FromString("10%"))
			reach := func(name string, cluster *v1.Cluster, err error) error {
				if err != nil {
					return err
				}
				got[fmt.Sprint(name, size)], err = timed(func() error {
					return p.watchClusters(ctx, func(now *v1.Cluster) bool {
						return now.Status.ObservedGeneration == cluster.Generation && now.Status.Phase == v1.ClusterReady
					})
				})
				return err
			}
			cluster, err := clusters.Create(ctx, cluster, metav1.CreateOptions{})
			if err := reach("secondsToCreate", cluster, err); err != nil {
				return nil, err
			}
			stopProfile := p.profileUntil(ctx, s, fmt.Sprint("roll-", size))
			patch := []byte(`[{"op": "add", "path": "/spec/pools/0/machine/config", "value": {"instanceType": "b"}}]`)
			cluster, err = clusters.Patch(ctx, cluster.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
			err = reach("secondsToRoll", cluster, err)
			profiled := stopProfile()
			if err := errors.Join(err, profiled()); err != nil {
				return nil, err
			}
			s.kill()
			return nil, p.audit(ctx, 1+2*size)
		})
		if err != nil {
			return nil, err
		}
	}
	got["growthPerMachine"] = got[fmt.Sprint("secondsToRoll", large)] / large / (got[fmt.Sprint("secondsToRoll", small)] / small)
	return got, nil
}

// failover kills the leader of two servers when half of a fleet is Ready.
func (b *bench) failover(ctx context.Context, _ int) (figures, error) {
	return b.onPlane(ctx, func(p *plane, leader *server) (figures, error) {
		standby, err := p.startServer(ctx, "second", "/readyz")
		if err != nil {
			return nil, err
		}
		if changes, err := standby.driverChanges(ctx); changes > 0 || err != nil {
			return nil, errors.Join(errors.New("the second server does not stand by"), err)
		}
		got := figures{}
		got["secondsToReady"], err = timed(func() error {
			return p.build(ctx, trialSize, func(ready int) {
				if ready == trialSize/2 {
					leader.kill()
				}
			})
		})
		if err != nil {
			return nil, err
		}
		got["driverChangesOfTheSecond"], err = standby.driverChanges(ctx)
		standby.kill()
		return got, errors.Join(err, p.audit(ctx, 3))
	})
}

// audit fails unless each cluster has created exactly the given number of instances and initialized etcd once, and each instance has a
// Machine.
func (p *plane) audit(ctx context.Context, made int) error {
	world := simulation.NewWorld(p.home.Simulated())
	clusters, clustersErr := p.Clusters(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	machines, machinesErr := p.Machines(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	instances, err := world.Machines()
	if err := errors.Join(clustersErr, machinesErr, err); err != nil {
		return err
	}
	known := map[drivers.Ref]bool{}
	for i := range machines.Items {
		known[driverargs.Ref(&machines.Items[i])] = true
	}
	if len(instances) != len(known) || slices.ContainsFunc(instances, func(m simulation.Machine) bool { return !known[m.Ref] }) {
		return fmt.Errorf("the %d instances are not those of the %d Machines", len(instances), len(known))
	}
	for i := range clusters.Items {
		err = errors.Join(err, world.View(driverargs.Ref(&clusters.Items[i]), func(c *simulation.Cluster) error {
			if c.Made != made || c.Etcd.Foundings != 1 {
				return fmt.Errorf("cluster %s has made %d instances, not %d, and founded etcd %d times", c.Ref, c.Made, made, c.Etcd.Foundings)
			}
			return nil
		}))
	}
	return err
}
