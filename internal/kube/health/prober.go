package health

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	// checkTimeout is how long the checks of one probe wait for the cluster.
	checkTimeout = 15 * time.Second
	// callTimeout bounds what does not wait.
	callTimeout = 10 * time.Second
	// The pause between two looks grows from the first to the longest.
	firstPause   = 25 * time.Millisecond
	longestPause = 500 * time.Millisecond
	longestRest  = 4 * time.Second
)

// Prober is the Cluster of a real cluster.
type Prober struct {
	Kube kubernetes.Interface
	// Config is what Kube was made from.
	Config *rest.Config
}

// run is one probe.
type run struct {
	Prober
	Request
	// name is that of its objects. It is new each time, so that no cache can answer for it.
	name string
	// service and deployment create those objects for the first check that needs them.
	service    func() (address string, err error)
	deployment func() error
}

// Probe implements Cluster.
func (p Prober) Probe(ctx context.Context, request Request) Report {
	// A probe that was cut off has left its objects.
	p.sweep(ctx, everyProbe)

	if request.Leadership != nil {
		p.lead(ctx, *request.Leadership)
	}
	name := objectName + "-" + rand.String(8)
	report := p.check(ctx, name, request)
	dependents := everyProbe
	if report[Controllers].Outcome == Passed {
		// The garbage collector is deleting these, and logs an error for each that it finds gone.
		dependents.LabelSelector += "," + Label + "!=" + name
	}
	p.sweep(context.WithoutCancel(ctx), dependents)
	// The next probe would only have to take the lease from another machine again.
	triesAgain := request.Leadership != nil && report.any(Failed) && ctx.Err() == nil
	if !triesAgain {
		p.endReservation(context.WithoutCancel(ctx))
	}
	return report
}

func (r Report) any(outcome Outcome) bool {
	for _, finding := range r {
		if finding.Outcome == outcome {
			return true
		}
	}
	return false
}

func (p Prober) check(ctx context.Context, name string, request Request) Report {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	r := &run{Prober: p, Request: request, name: name}
	r.service = sync.OnceValues(func() (string, error) { return r.createService(ctx) })
	r.deployment = sync.OnceValue(func() error { return r.createDeployment(ctx) })
	checks := map[Check]func(context.Context) Finding{
		Tokens: r.tokens, Controllers: r.controllers, Scheduler: r.scheduler, DNS: r.dns,
		PodDNS: r.podDNS, CandidateDNS: r.candidateDNS, Endpoints: r.endpoints,
	}

	findings := make([]Finding, len(request.Checks))
	var all, usingDeployment sync.WaitGroup
	for i, check := range request.Checks {
		group := &all
		if check == Controllers || check == Scheduler {
			group = &usingDeployment
		}
		group.Go(func() { findings[i] = checks[check](ctx) })
	}
	usingDeployment.Wait()
	if slices.Contains(request.Checks, Controllers) || slices.Contains(request.Checks, Scheduler) {
		r.deleteDeployment(ctx)
	}
	all.Wait()

	report := Report{}
	for i, check := range request.Checks {
		report[check] = findings[i]
	}
	return report
}

// await looks until a finding is final or ctx ends, and returns the last. An error makes it unknown.
func await(ctx context.Context, look func() (Finding, error)) Finding {
	last := unknown("the API server did not answer in time")
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		began := time.Now()
		finding, err := look()
		// A look that is expensive, as at all the pods of a large cluster, is repeated less often.
		rest := max(pause, min(2*time.Since(began), longestRest))
		switch {
		case err == nil && finding.Final:
			return finding
		case ctx.Err() != nil:
			return last
		case refused(err):
			return unknown(err.Error())
		case err != nil:
			last = unknown(err.Error())
		default:
			last = finding
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(rest):
		}
	}
}

// refused is true of an API server's answer that asking again would not change.
func refused(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	passing := apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsConflict(err)
	return answered && !passing
}

// persist repeats a request until it succeeds, is refused, or ctx ends. An object that exists was created by an earlier try.
func persist(ctx context.Context, request func() error) (err error) {
	await(ctx, func() (Finding, error) {
		if err = request(); apierrors.IsAlreadyExists(err) {
			err = nil
		}
		return passed(), err
	})
	return err
}
