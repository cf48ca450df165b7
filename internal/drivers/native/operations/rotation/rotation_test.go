package rotation

import (
	"slices"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestOldKeysAreDroppedOnlyAfterEveryNodeAndSecretHasTheNew(t *testing.T) {
	n := fake.Server("a")
	c, calls := fake.Cluster(n)
	old, err := nodeconfig.NewPKI("a", c.Now)
	if err != nil {
		t.Fatal(err)
	}
	c.State.PKI = old
	c.Operation = &drivers.Operation{ID: "op"}
	c.Operation.Keys = []v1.Key{v1.KeyEncryption, v1.KeyServiceAccount}
	if _, err := Begin(c); err != nil {
		t.Fatal(err)
	}
	api := fake.NewClient(calls).API
	synced := func() { n.Synced = true }
	for _, step := range []struct {
		name             string
		before           func()
		phase            string
		usesNew, hasBoth bool
	}{
		{"a node lacks the new keys", func() { n.Synced = false }, trust, false, true},
		{"it is held", func() { n.Synced, c.Operation.HoldAfter = true, trust }, trust, false, true},
		{"it continues", func() { c.Operation.HoldAfter = "" }, reissue, true, true},
		{"a node has old certificates", func() {}, reissue, true, true},
		{"it has new ones", synced, refresh, true, true},
		{"the kubelets have restarted", synced, rewrite, true, true},
		{"the Secrets cannot be written", func() { calls.Failing = "rewrite" }, rewrite, true, true},
		{"they are written", func() { calls.Failing = "" }, rewrite, true, true},
		{"pods have old tokens", synced, rewrite, true, true},
		{"they have had their time", func() { c.Now = c.Now.Add(tokenGrace) }, drop, true, false},
	} {
		step.before()
		out, err := Run(t.Context(), c, api)
		keys := c.State.PKI
		usesNew, hasBoth := keys.EncryptionKey != old.EncryptionKey, len(keys.EncryptionKeys()) == 2
		if c.State.Rotation.Phase != step.phase || usesNew != step.usesNew || hasBoth != step.hasBoth || (err != nil) != (calls.Failing != "") {
			t.Fatalf("%s: at %s, uses the new key %t, has both %t: %+v: %v", step.name, c.State.Rotation.Phase, usesNew, hasBoth, out, err)
		}
	}
	if out, err := Run(t.Context(), c, api); err != nil || !out.Done() || c.State.Rotation != nil || !slices.Contains(c.State.Finished, "op") {
		t.Errorf("it has not finished: %+v: %v", out, err)
	}
}
