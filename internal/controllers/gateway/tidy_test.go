package gateway_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"slipway.dev/slipway/internal/controllers/gateway"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestOnlyExpiredTokensAndTheKeysOfAbandonedMachinesAreTidiedAway(t *testing.T) {
	for spec, wantKeys := range map[string][]string{
		"{}": {"present-host-key"},
		// The Machine may still be on its way, in a move or a restore.
		"{paused: true}": {"absent-host-key", "present-host-key"},
	} {
		f := scopetest.New(t, spec)
		ctx, store := t.Context(), jointoken.Store{Secrets: f.Scope.Runtime.Client.Kube.CoreV1()}
		_, _, err := store.NewToken(ctx, f.Scope.Cluster, nil, time.Now().Add(-time.Minute))
		f.Must(err)
		_, valid, err := store.NewToken(ctx, f.Scope.Cluster, nil, time.Now().Add(time.Hour))
		f.Must(err)
		f.AddMachine(scopetest.Machine("present"))
		for _, name := range []string{"present", "absent"} {
			f.Must(store.Admit(ctx, drivers.Machine{Ref: drivers.Ref{Namespace: "test", Name: name, ID: name}, Cluster: f.Scope.Ref()}, "key"))
		}

		gateway.Options{Runtime: f.Scope.Runtime}.Tidy(ctx)
		if got, want := slices.Sorted(maps.Keys(f.Secrets("test"))), append([]string{valid}, wantKeys...); !slices.Equal(got, want) {
			t.Errorf("with the spec %s, %v are left, want %v", spec, got, want)
		}
	}
}
