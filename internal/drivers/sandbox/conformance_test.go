package sandbox_test

import (
	"os"
	"testing"

	"slipway.dev/slipway/internal/drivers/sandbox"
	hosts "slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/test/support/prereq"
)

func TestMain(m *testing.M) {
	hosts.RunIfChild()
	os.Exit(m.Run())
}

func TestConformance(t *testing.T) {
	prereq.Hosts(t)
	options := sandbox.Options{Dir: t.TempDir(), BlobDir: t.TempDir(), Isolated: true}
	conformance.Suite{New: func() drivers.MachineDriver { return sandbox.New(options) }, InvalidConfig: []byte(`{"zone": "z"}`)}.Run(t)
}
