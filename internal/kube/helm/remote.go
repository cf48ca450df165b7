package helm

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/sys/confined"
)

// For returns the Cluster that a client is for. A client that is one itself is returned as it is.
// current is called for each request, since a hook may outlast a credential.
func For(current func() workload.Client) (Cluster, error) {
	switch client := current().(type) {
	case Cluster:
		return client, nil
	case workload.Proxier:
		return remote{func() workload.Proxier { return current().(workload.Proxier) }}, nil
	}
	return nil, errors.New("the cluster's client cannot run Helm")
}

// remote is a cluster with an API server.
type remote struct{ api func() workload.Proxier }

func (r remote) Latest(ctx context.Context, release Ref) (latest Revision, err error) {
	all, err := r.api().SecretLabels(ctx, release.Namespace, labels.Set{"owner": "helm", "name": release.Name})
	for _, stored := range all {
		if revision := revisionOf(stored); revision.Number > latest.Number {
			latest = revision
		}
	}
	return latest, err
}

func (r remote) Run(ctx context.Context, request Request, progress func(Progress)) (Result, error) {
	var proxy http.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { r.api().Proxy(w, request) })
	if request.Action == Preview {
		proxy = readOnly(proxy)
	}
	return run(ctx, input{Request: request}, confined.Access[output]{Handler: proxy, Progress: func(interim output) {
		if progress != nil {
			progress(interim.Progress)
		}
	}})
}

func readOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			http.Error(w, "a preview changes nothing", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Template is a Preview without a cluster, like `helm template`. The chart's lookups find nothing.
func Template(ctx context.Context, request Request, kubeVersion string) (Result, error) {
	request.Action = Preview
	return run(ctx, input{Request: request, Offline: true, KubeVersion: kubeVersion}, confined.Access[output]{})
}

// input and output are what passes between the parent and the child.
type input struct {
	Request
	Offline     bool
	KubeVersion string
}

type output struct {
	Progress Progress
	Result   Result
	// Error is set if the release's history cannot be read.
	Error string
}

var task = confined.Task[input, output]{Name: "helm", Do: runInChild}

func init() { task.Serve() }

func run(ctx context.Context, in input, access confined.Access[output]) (Result, error) {
	out, err := task.Run(ctx, in, access)
	if err == nil && out.Error != "" {
		err = errors.New(out.Error)
	}
	return out.Result, err
}
