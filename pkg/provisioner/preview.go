package provisioner

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// connectTimeout keeps a plan from waiting long for a cluster that cannot be reached from where the plan is made.
const connectTimeout = 5 * time.Second

// PreviewCharts renders the charts that would change if a Cluster were stored as it is given. It changes nothing, but it hands Secrets to
// those charts, so it is only for a caller who may edit the Cluster. secrets has the values that must be masked in the previews.
// Without Workloads in the options, the cluster is not asked.
func PreviewCharts(ctx context.Context, options Options, cluster *v1.Cluster) (previews []addons.ChartPreview, secrets *redact.Set, err error) {
	s := options.scope(cluster)
	s.OnlyPlanned = true
	if s.State, err = s.Store.Load(ctx, cluster.Namespace, cluster.Name); err != nil {
		return nil, s.Redactor, err
	}
	in, err := resolve(ctx, s, &memory{})
	if err != nil || in.spec.Desired == nil || s.State.Addons == nil {
		return nil, s.Redactor, s.Redactor.Error(err)
	}
	s.RedactSpec(s.State.Applied)
	previewer := addons.Previewer{Record: s.State.Addons, Sources: in.spec.Charts, KubeVersion: cmp.Or(in.spec.Desired.FinalVersion(), cluster.Status.Version)}
	previewer.Connect = sync.OnceValues(func() (helm.Cluster, error) { return connectHelm(ctx, s) })
	return previewer.Preview(ctx, in.spec.Desired), s.Redactor, nil
}

func connectHelm(ctx context.Context, s *scope.Scope) (helm.Cluster, error) {
	if s.State.Access == nil {
		return nil, errors.New("the cluster does not exist yet")
	}
	if s.Workloads == nil {
		return nil, errors.New("the cluster has no API server")
	}
	client, err := workloadClient(s)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := client.Version(ctx); err != nil {
		return nil, errors.New("its API server cannot be reached from here")
	}
	return helm.For(func() workload.Client { return client })
}
