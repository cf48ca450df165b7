package join_test

import (
	"errors"
	"fmt"
	"testing"

	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestANewMachineReplacesTheKeyOfAnAbandonedOneOfItsName(t *testing.T) {
	f := scopetest.New(t, "{}")
	ctx, api := t.Context(), f.Scope.Runtime.Client
	driver := join.New(api, tunnel.NewServer())
	create := func(id string) drivers.Machine {
		m := drivers.Machine{
			Ref: drivers.Ref{Namespace: "test", Name: "m", ID: id}, Cluster: f.Scope.Ref(),
			Config: fmt.Appendf(nil, `{"address": "192.0.2.1", "key": "key of %s"}`, id),
		}
		_, err := driver.Create(ctx, m)
		f.Must(err)
		return m
	}
	abandoned := create("first")
	create("second")

	if _, err := driver.Get(ctx, abandoned); !errors.Is(err, drivers.ErrNotFound) {
		t.Errorf("the abandoned machine is still admitted: %v", err)
	}
	_, err := driver.Delete(ctx, abandoned)
	f.Must(err)
	record, err := jointoken.Store{Secrets: api.Kube.CoreV1()}.Host(ctx, "test", "m")
	if err != nil || record.SHA256 != "key of second" {
		t.Errorf("the record is %+v: %v", record, err)
	}
}
