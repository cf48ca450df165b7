package join_test

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	e := testenv.Namespace(t)
	conformance.Suite{
		New: func() drivers.MachineDriver { return join.New(e.API, tunnel.NewServer()) }, Namespace: e.Namespace,
		Config: []byte(`{"address": "192.0.2.1", "key": "00"}`), InvalidConfig: []byte(`{"address": "127.0.0.1"}`),
	}.Run(t)
}
