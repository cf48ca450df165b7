package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kuberuntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/server/embedded"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// writers is the number of concurrent requests that the benchmark sends.
const writers = 32

var fleet = benchmark{
	parts: []part{
		{"100", scale(100)}, {"1000", scale(1000)}, {"10000", scale(10000)},
		{"idle", (*bench).idle}, {"sick", (*bench).sick}, {"roll", (*bench).roll}, {"failover", (*bench).failover},
	},
	headline: func(median func(part, figure string) float64) figures {
		return figures{
			"writesPerCluster": median("1000", "writesPerCluster"), "ratioToPlainWrites": median("1000", "ratioToPlainWrites"),
			"growthOfTimePerCluster":   median("10000", "millisecondsPerCluster") / median("1000", "millisecondsPerCluster"),
			"growthOfMemoryPerCluster": median("10000", "serverKiBPerCluster") / median("1000", "serverKiBPerCluster"),
			"idlePercentOfACore":       median("idle", "percentOfACore"), "ratioOfDelayBesideSickClusters": median("sick", "ratio"),
			"growthOfRollPerMachine": median("roll", "growthPerMachine"),
		}
	},
}

func inParallel(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// simulatedCluster has one control-plane machine and two workers.
func simulatedCluster(name string) *v1.Cluster {
	machine := v1.MachineConfig{Driver: "simulated"}
	return &v1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ClusterSpec{ControlPlane: &v1.ControlPlanePool{Machine: machine}, Pools: []v1.Pool{{Name: "w", Replicas: new(int32(2)), Machine: machine}}},
	}
}

// watchClusters returns once seen returns true for a version of a Cluster.
func (p *plane) watchClusters(ctx context.Context, seen func(*v1.Cluster) bool) error {
	clusters := p.Clusters(metav1.NamespaceDefault)
	_, err := watchtools.UntilWithSync(ctx, &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (kuberuntime.Object, error) {
			return clusters.List(ctx, o)
		},
		WatchFuncWithContext: clusters.Watch,
	}, &v1.Cluster{}, nil, func(event watch.Event) (bool, error) {
		cluster, ok := event.Object.(*v1.Cluster)
		return ok && seen(cluster), nil
	})
	return err
}

// build creates clusters, and returns once all are Ready. It calls progress with the number of Ready clusters.
func (p *plane) build(ctx context.Context, count int, progress func(ready int)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return inParallel(ctx, count, func(ctx context.Context, i int) error {
			_, err := p.Clusters(metav1.NamespaceDefault).Create(ctx, simulatedCluster("c"+strconv.Itoa(i)), metav1.CreateOptions{})
			return err
		})
	})
	group.Go(func() error {
		ready := map[string]bool{}
		return p.watchClusters(ctx, func(cluster *v1.Cluster) bool {
			if cluster.Status.Phase == v1.ClusterReady && !ready[cluster.Name] {
				if ready[cluster.Name] = true; progress != nil {
					progress(len(ready))
				}
			}
			return len(ready) == count
		})
	})
	return group.Wait()
}

// plainWrites creates a small ConfigMap for each cluster, and updates them until it has made the given number of writes.
func (p *plane) plainWrites(ctx context.Context, objects, writes int) error {
	api := p.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault)
	return inParallel(ctx, objects, func(ctx context.Context, i int) error {
		object, err := api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "plain-" + strconv.Itoa(i)}}, metav1.CreateOptions{})
		for n := i + objects; n < writes && err == nil; n += objects {
			object.Data = map[string]string{"n": strconv.Itoa(n)}
			object, err = api.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	})
}

// worldBytes returns the live heap that the simulated machines use once they are loaded.
func (p *plane) worldBytes() (float64, error) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before, world := heap(), simulation.NewWorld(p.home.Simulated())
	_, err := world.Machines()
	defer runtime.KeepAlive(world)
	return heap() - before, err
}

func scale(count int) func(*bench, context.Context, int) (figures, error) {
	return func(b *bench, ctx context.Context, _ int) (figures, error) {
		return b.onPlane(ctx, func(p *plane, s *server) (figures, error) {
			empty, err := p.read(ctx, s)
			emptyHeap, heapErr := p.liveHeap(ctx, s, "empty")
			if err := errors.Join(err, heapErr); err != nil {
				return nil, err
			}
			stopProfile := p.profileUntil(ctx, s, fmt.Sprint("fleet-", count))
			building, err := timed(func() error { return p.build(ctx, count, nil) })
			profiled := stopProfile()
			built, readErr := p.readAtRest(ctx, s)
			// The profiler's buffers must not count toward the live heap.
			profileErr := profiled()
			heap, heapErr := p.liveHeap(ctx, s, fmt.Sprint("fleet-", count))
			if err := errors.Join(err, readErr, heapErr, profileErr); err != nil {
				return nil, err
			}
			// The plain writes have both cores to themselves.
			s.kill()
			world, worldErr := p.worldBytes()
			plain, err := timed(func() error { return p.plainWrites(ctx, count, int(built.writes-empty.writes)) })
			each := float64(count)
			// The simulation runs in the server. Its share of the resident memory is taken to equal its share of the live heap.
			resident, simulated := (built.bytes-empty.bytes)/1024/each, world/(heap-emptyHeap)
			got := figures{
				"secondsToReady": building, "millisecondsPerCluster": 1000 * building / each, "secondsOfPlainWrites": plain, "ratioToPlainWrites": building / plain,
				"writesPerCluster": (built.writes - empty.writes) / each, "residentKiBPerCluster": resident, "liveHeapKiBPerCluster": (heap - emptyHeap) / 1024 / each,
				"serverKiBPerCluster": resident * (1 - simulated), "simulationKiBPerCluster": resident * simulated,
			}
			for process, name := range map[string]string{embedded.Server: "server", embedded.APIServer: "apiServer",
				embedded.Etcd: "etcd", embedded.ControllerManager: "garbageCollector"} {
				got[name+"CPUMillisecondsPerCluster"] = 1000 * (built.seconds[process] - empty.seconds[process]) / each
			}
			return got, errors.Join(err, worldErr)
		})
	}
}
