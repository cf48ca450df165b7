package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
)

// flawed is an engine with one fault, or with none.
type flawed struct {
	fault    string
	clusters map[drivers.Ref]string
	made     int
}

func (*flawed) Info() drivers.Info { return drivers.Info{Name: "flawed"} }

func (f *flawed) key(r drivers.Request) drivers.Ref {
	if f.fault == "trusts IDs" {
		r.Cluster.Namespace = ""
	}
	return r.Cluster
}

func (f *flawed) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	if err := drivers.DecodeConfig(r.Config.DriverConfig, &struct{}{}); err != nil {
		if f.fault == "untyped errors" {
			err = errors.New(err.Error())
		}
		return drivers.Result{}, err
	}
	if f.clusters[f.key(r)] == "" || f.fault == "makes it twice" {
		f.made++
		f.clusters[f.key(r)] = fmt.Sprintf("https://%d.invalid", f.made)
	}
	return f.Maintain(ctx, r)
}

func (f *flawed) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	if f.fault == "never rests" {
		return drivers.Result{Progress: drivers.Wait(time.Second, "a restart")}, nil
	}
	return f.Maintain(ctx, r)
}

func (f *flawed) Maintain(_ context.Context, r drivers.Request) (drivers.Result, error) {
	user := "token: t"
	if f.fault == "names a program" {
		user = "exec: {command: login}"
	}
	kubeconfig := "{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], clusters: [{name: c, cluster: {}}], " +
		"users: [{name: u, user: {" + user + "}}]}"
	return drivers.Result{Access: &drivers.Access{Endpoint: f.clusters[f.key(r)], Kubeconfig: []byte("---\n" + kubeconfig)}}, nil
}

func (f *flawed) Remove(_ context.Context, r drivers.Request) (drivers.Result, error) {
	if f.fault != "leaks" {
		delete(f.clusters, f.key(r))
	}
	return drivers.Result{}, nil
}

func (f *flawed) Observe(_ context.Context, r drivers.Request) (drivers.Observation, error) {
	if f.clusters[f.key(r)] == "" {
		return drivers.Observation{}, drivers.ErrNotFound
	}
	return drivers.Observation{}, nil
}

func TestEngineSuiteFindsEachFaultAndCleansUp(t *testing.T) {
	for fault, want := range map[string]string{
		"": "<nil>", "untyped errors": "An invalid config is refused", "makes it twice": "as if that were another cluster",
		"never rests": "Update is waiting for a restart", "names a program": "names a program",
		"trusts IDs": "Another namespace", "leaks": "still observed as healthy",
	} {
		engine := &flawed{fault: fault, clusters: map[drivers.Ref]string{}}
		err := conformance.EngineSuite{New: func() drivers.Engine { return engine }, InvalidConfig: []byte(`{"a": 1}`)}.Check(t.Context(), nil)
		if !strings.Contains(fmt.Sprint(err), want) || len(engine.clusters) > 0 && fault != "leaks" {
			t.Errorf("an engine that %s: want %q, got %v; left %v", fault, want, err, engine.clusters)
		}
	}
}
