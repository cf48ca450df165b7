package docker_test

import (
	"errors"
	"path"
	"testing"

	moby "github.com/moby/moby/client"

	"slipway.dev/slipway/internal/drivers/docker"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

func TestAContainerThatSomeoneStopsIsReportedAsStopped(t *testing.T) {
	prereq.All(t)
	ctx, options := t.Context(), startDocker(t)
	driver := docker.New(ctx, options)
	m := drivers.Machine{Ref: drivers.Ref{Namespace: "default", Name: "m", ID: "m"}, Cluster: drivers.Ref{Namespace: "default", Name: "c", ID: "c"}}
	var instance drivers.Instance
	await.Nil(t, func() error {
		shared, err := driver.(drivers.Infrastructure).EnsureInfrastructure(ctx, drivers.InfrastructureRequest{Cluster: m.Cluster})
		if err == nil && shared.Progress.Done() {
			instance, err = driver.Create(ctx, m)
		}
		if err == nil && (instance.ProviderID == "" || !instance.Progress.Done()) {
			err = errors.New("the container has not started")
		}
		return err
	})
	engine, err := options.Site.Connect()
	if err != nil || instance.Stopped() {
		t.Fatalf("%+v, %v", instance, err)
	}
	if _, err := engine.ContainerStop(ctx, path.Base(instance.ProviderID), moby.ContainerStopOptions{Timeout: new(0)}); err != nil {
		t.Fatal(err)
	}
	if instance, err = driver.Update(ctx, m); err != nil || !instance.Stopped() {
		t.Errorf("%+v, %v", instance, err)
	}
}
