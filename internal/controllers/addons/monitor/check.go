package monitor

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset/drift"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
)

// checker checks the objects of one target, and remembers what it has found.
type checker struct {
	target  Target
	objects []*object
}

// object is one of a target's objects.
type object struct {
	wanted *unstructured.Unstructured
	// verified is the fingerprint that the live object had when it was last found to have no drift.
	verified jsonhash.Digest
	// bundles is drift.CABundles of the live object as it was last seen.
	bundles *unstructured.Unstructured
	// readiness is from the latest check. unconfirmed is true if that found it ready, and the one before found one of its pods not to be.
	readiness   workload.Readiness
	unconfirmed bool
	// gone is true if it runs once, and has been deleted.
	gone bool
}

func (c *checker) awaitsConfirmation() bool {
	return slices.ContainsFunc(c.objects, func(o *object) bool { return o.unconfirmed })
}

// run checks all objects, or only those that are not known to be ready. repairs describes each that had drifted.
func (c *checker) run(ctx context.Context, client workload.Client, all bool) (report Report, repairs []string) {
	report = Report{ID: c.target.ID, Readiness: workload.Readiness{Ready: true}}
	unknown := func(err error) Report { return Report{ID: c.target.ID, Unknown: err.Error()} }
	if err := c.load(); err != nil {
		return unknown(err), nil
	}
	if diverged, err := c.diverged(ctx, client); err != nil {
		return unknown(err), nil
	} else if diverged {
		return Report{ID: c.target.ID, Diverged: true}, nil
	}
	for _, o := range c.objects {
		if o.readiness.Ready && !o.unconfirmed && !all {
			continue
		}
		repair, err := c.check(ctx, client, o)
		if err != nil {
			if _, err := client.Version(ctx); err != nil {
				return unknown(err), repairs
			}
			// The cluster answers, so this is the add-on's own trouble, such as a conversion webhook that is down.
			o.readiness = workload.Readiness{Message: "it cannot be read: " + err.Error()}
		}
		if repair != "" {
			repairs = append(repairs, workload.RefOf(o.wanted).String()+" "+repair)
		}
		if severity(o.readiness) > severity(report.Readiness) {
			report.Readiness = o.readiness
			report.Object = workload.RefOf(o.wanted)
			report.Message = report.Object.String() + ": " + o.readiness.Message
		}
	}
	for _, o := range c.objects {
		if o.gone {
			report.Gone = append(report.Gone, workload.RefOf(o.wanted))
		}
	}
	return report, repairs
}

func severity(readiness workload.Readiness) int {
	switch {
	case readiness.Ready:
		return 0
	case readiness.Failed:
		return 4
	case readiness.Pod != nil && readiness.Pod.Broken:
		return 3
	case readiness.Pod != nil:
		return 2
	}
	return 1
}

func (c *checker) load() error {
	if c.objects != nil {
		return nil
	}
	objects, err := c.target.Objects()
	for _, wanted := range objects {
		c.objects = append(c.objects, &object{wanted: wanted})
	}
	return err
}

func (c *checker) diverged(ctx context.Context, client workload.Client) (bool, error) {
	if c.target.Release == (helm.Ref{}) {
		return false, nil
	}
	cluster, err := helm.For(func() workload.Client { return client })
	if err != nil {
		return false, err
	}
	latest, err := cluster.Latest(ctx, c.target.Release)
	return latest.Number != c.target.Revision || !latest.Deployed, err
}

// check reads an object, repairs it if it has drifted, and judges it. Its error is one of reading.
func (c *checker) check(ctx context.Context, client workload.Client, o *object) (repair string, err error) {
	live, err := client.Get(ctx, workload.RefOf(o.wanted))
	if err != nil {
		o.readiness.Ready = false
		return "", err
	}
	before := o.readiness
	live, repair, err = c.repair(ctx, client, o, live)
	switch {
	case err != nil:
		o.readiness = workload.Readiness{Message: "it cannot be applied again: " + err.Error()}
	case live == nil:
		o.readiness = workload.Readiness{Ready: true}
	default:
		o.readiness = client.Readiness(ctx, live)
	}
	o.gone = err == nil && live == nil
	o.unconfirmed = o.readiness.Ready && before.Pod != nil
	return repair, nil
}

// repair returns the object as it is afterwards, and says what had happened to it. It is nil for one that has run once and is gone.
func (c *checker) repair(ctx context.Context, client workload.Client, o *object, live *unstructured.Unstructured) (*unstructured.Unstructured, string, error) {
	if live != nil {
		o.bundles = drift.CABundles(o.wanted, live)
	}
	if workload.RunsOnce(o.wanted) || live != nil && (live.GetDeletionTimestamp() != nil || drift.Fingerprint(live) == o.verified) {
		return live, "", nil
	}
	if live != nil && drift.IsIntact(o.wanted, live) {
		o.verified = drift.Fingerprint(live)
		return live, "", nil
	}
	manager := workload.FieldManager
	if c.target.Release != (helm.Ref{}) {
		manager = workload.HelmFieldManager
	}
	repaired, err := drift.Repair(ctx, client, manager, o.wanted, live)
	if err == nil && live == nil && o.bundles != nil {
		repaired, err = drift.RestoreCABundles(ctx, client, o.bundles)
	}
	if live != nil && apierrors.IsConflict(err) {
		// It has changed in the meantime, most often in its status. The next check sees to it.
		return live, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	o.verified = drift.Fingerprint(repaired)
	switch {
	case live == nil:
		return repaired, "had been deleted", nil
	case o.verified != drift.Fingerprint(live):
		return repaired, "had been changed", nil
	}
	return repaired, "", nil
}
