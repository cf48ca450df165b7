package cli

import (
	"os"
	"testing"

	"slipway.dev/slipway/internal/node/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.RunIfChild()
	os.Exit(m.Run())
}
