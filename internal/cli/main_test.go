package cli

import (
	"os"
	"testing"

	"slipway.dev/slipway/internal/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.RunIfChild()
	os.Exit(m.Run())
}
