package monitor

import (
	"context"
	"errors"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/workload"
)

// cluster has every object as it is wanted. An object's name says what is wrong with it.
type cluster struct {
	workload.Client
	objects     []*unstructured.Unstructured
	unreachable bool
	// recovered makes every object ready.
	recovered bool
}

func (c *cluster) Version(context.Context) (string, error) {
	if c.unreachable {
		return "", workload.ErrUnreachable
	}
	return "v1.34.3", nil
}

func (c *cluster) Get(_ context.Context, ref workload.ObjectRef) (*unstructured.Unstructured, error) {
	if c.unreachable || ref.Name == "unreadable" {
		return nil, errors.New("no answer")
	}
	return c.objects[slices.IndexFunc(c.objects, func(o *unstructured.Unstructured) bool { return o.GetName() == ref.Name })], nil
}

func (c *cluster) Readiness(_ context.Context, live *unstructured.Unstructured) workload.Readiness {
	if c.recovered || live.GetName() == "fine" {
		return workload.Readiness{Ready: true}
	}
	return workload.Readiness{Message: "it is not ready", Pod: &workload.PodFault{Broken: live.GetName() == "broken"}}
}

func setUp(names ...string) (*checker, *cluster) {
	c := &cluster{}
	for _, name := range names {
		c.objects = append(c.objects, applyset.Named(workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Name: name}).Content)
	}
	return &checker{target: Target{Objects: func() ([]*unstructured.Unstructured, error) { return c.objects, nil }}}, c
}

func TestAReportNamesTheObjectThatIsFurthestFromReady(t *testing.T) {
	for want, names := range map[string][]string{
		"": {"fine"},
		"ConfigMap unreadable: it cannot be read: no answer": {"fine", "unreadable"},
		"ConfigMap starting: it is not ready":                {"unreadable", "starting"},
		"ConfigMap broken: it is not ready":                  {"unreadable", "starting", "broken", "fine"},
	} {
		checks, cluster := setUp(names...)
		if report, _ := checks.run(t.Context(), cluster, true); report.Message != want || report.Ready != (want == "") || report.Unknown != "" {
			t.Errorf("%q: got %+v", names, report)
		}
	}
}

func TestNothingIsKnownOfAClusterThatCannotBeReached(t *testing.T) {
	checks, cluster := setUp("fine")
	cluster.unreachable = true
	if report, _ := checks.run(t.Context(), cluster, true); report.Unknown == "" || report.Ready {
		t.Errorf("got %+v", report)
	}
}

func TestAnObjectWhosePodWasNotReadyMustBeSeenReadyTwice(t *testing.T) {
	checks, cluster := setUp("broken")
	for i, want := range []bool{false, true, false} {
		checks.run(t.Context(), cluster, false)
		if got := checks.awaitsConfirmation(); got != want {
			t.Errorf("after check %d, it awaits a confirmation: %t", i+1, got)
		}
		cluster.recovered = true
	}
}
