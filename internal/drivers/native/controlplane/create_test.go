package controlplane

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestOnlyAClusterThatNeverHeldDataGetsKeysAndAFirstMember(t *testing.T) {
	for _, initialized := range []bool{false, true} {
		c, _ := fake.Cluster(fake.Server("deleted", fake.Deleted), fake.Server("b"))
		c.State.EtcdID, c.Request.Initialized = 0, initialized
		err := EnsureKeys(c)
		Found(c)
		if (err != nil) != initialized || (c.State.PKI == nil) != initialized || (c.State.Founder == "b") == initialized {
			t.Errorf("initialized %t: the founder is %q: %v", initialized, c.State.Founder, err)
		}
	}
}

func TestCertificatesAreRenewedInTheLastThirdOfTheirLifetime(t *testing.T) {
	keys, err := nodeconfig.NewPKI("a", fake.Now)
	if err != nil {
		t.Fatal(err)
	}
	for months, want := range map[int]struct{ renewed, rolled bool }{7: {false, true}, 9: {true, true}, 13: {true, false}} {
		n := fake.Worker("w")
		c, _ := fake.Cluster(n)
		c.State.PKI, c.Now = keys, fake.Now.AddDate(0, months, 0)
		n.Lifetime = c.CertificateLifetime()
		if err := RenewDue(c); err != nil || n.IssuedAt.Equal(c.Now) != want.renewed || n.Joined() != want.rolled {
			t.Errorf("after %d months: issued at %s, joined %t: %v", months, n.IssuedAt, n.Joined(), err)
		}
	}
}
