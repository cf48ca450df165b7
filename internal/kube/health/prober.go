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
	// callTimeout limits a single request.
	callTimeout = 10 * time.Second
	// The polling interval grows from firstPause to longestPause, or up to longestRest if polling is expensive.
	firstPause   = 25 * time.Millisecond
	longestPause = 500 * time.Millisecond
	longestRest  = 4 * time.Second
)

// Prober implements Cluster for a real cluster.
type Prober struct {
	Kube kubernetes.Interface
	// Config is the config that Kube was created from.
	Config *rest.Config
}

// run is one probe.
type run struct {
	Prober
	Request
	// name is the name of its objects. It is unique, so that no cached answer can satisfy a check.
	name string
	// service and deployment create those objects for the first check that needs them.
	service    func() (address string, err error)
	deployment func() error
}

// Probe implements Cluster.
func (p Prober) Probe(ctx context.Context, request Request) Report {
	// An interrupted probe may have left objects behind.
	p.sweep(ctx, everyProbe)

	if request.Leadership != nil {
		p.lead(ctx, *request.Leadership)
	}
	name := objectName + "-" + rand.String(8)
	report := p.check(ctx, name, request)
	dependents := everyProbe
	if report[Controllers].Outcome == Passed {
		// Leave these to the garbage collector, which logs an error for each one that is already gone.
		dependents.LabelSelector += "," + Label + "!=" + name
	}
	p.sweep(context.WithoutCancel(ctx), dependents)
	// Keep the reservation if another probe will follow, which would otherwise have to take the lease over again.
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

// await polls until a finding is final or ctx is done, and returns the last finding. An error makes the finding Unknown.
func await(ctx context.Context, poll func() (Finding, error)) Finding {
	last := unknown("the API server did not answer in time")
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		began := time.Now()
		finding, err := poll()
		// An expensive poll, such as listing all pods of a large cluster, is repeated less often.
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

// refused reports whether the API server returned an error that a retry would not change.
func refused(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	transient := apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsConflict(err)
	return answered && !transient
}

// retry repeats a request until it succeeds, is refused, or ctx is done. AlreadyExists means that an earlier attempt succeeded.
func retry(ctx context.Context, request func() error) (err error) {
	await(ctx, func() (Finding, error) {
		if err = request(); apierrors.IsAlreadyExists(err) {
			err = nil
		}
		return passed(), err
	})
	return err
}
