package doctor

import (
	"strings"
	"testing"
)

func TestTheLineForSudoHasSettingsAndNoCredential(t *testing.T) {
	t.Setenv("SLIPWAY_ISOLATED", "1")
	t.Setenv("SLIPWAY_API_TOKEN", "hunter2")
	t.Setenv("SLIPWAY_SSH_PASSPHRASE", "hunter2")
	t.Setenv("SLIPWAY_RELEASE_SOURCE", "https://me:hunter2@mirror.example.com")
	if line := WithSudo("up"); !strings.Contains(line, " SLIPWAY_ISOLATED=1 ") || strings.Contains(line, "hunter2") {
		t.Error(line)
	}
}
