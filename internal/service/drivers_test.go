package service

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestADriverIsRemovableOnlyIfNothingUsesIt(t *testing.T) {
	const running = "status: {sha256: abc}"
	for _, test := range []struct {
		name, driver, cluster string
		err                   error
	}{
		{"unused", running, "spec: {engine: {driver: native}}", nil},
		{"built in", "spec: {builtin: true}", "", ErrInvalid},
		{"an engine", running, "spec: {engine: {driver: acme}}", ErrState},
		{"a pool's driver", running, "spec: {pools: [{name: w, machine: {driver: acme}}]}", ErrState},
		{"named, but it has never run", "", "spec: {engine: {driver: acme}}", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, s := setUp(t)
			c.Create("Driver", "acme", test.driver)
			c.Create("Cluster", "a", test.cluster)
			_, err := s.Plugins().Removable(t.Context(), "acme")
			wantError(t, err, test.err, "")
		})
	}
}

func TestPutReplacesAPluginAndKeepsWhatAnAdminHasSet(t *testing.T) {
	c, s := setUp(t)
	wantError(t, s.Plugins().Put(t.Context(), "ssh", v1.DriverSpec{}), ErrInvalid, "is a built-in driver")
	c.Create("Driver", "acme", "spec: {sha256: old, active: false, serverIdentity: {namespaces: [team]}}")
	c.Must(s.Plugins().Put(t.Context(), "acme", v1.DriverSpec{SHA256: "new"}))
	c.WantWrites("PATCH drivers/acme")
	driver, err := s.Plugins().Removable(t.Context(), "acme")
	c.Must(err)
	if spec := driver.Spec; spec.SHA256 != "new" || !*spec.Active || spec.ServerIdentity == nil {
		t.Errorf("the spec is %+v", spec)
	}
}
