package embedded

import (
	"strings"
	"testing"
)

func TestThePlaneGetsNoCredentialOfTheCommandLine(t *testing.T) {
	t.Setenv("SLIPWAY_API_TOKEN", "planted")
	t.Setenv("SLIPWAY_SSH_PASSPHRASE", "planted")
	t.Setenv("SLIPWAY_ISOLATED", "1")
	variables := strings.Join(environment(""), " ")
	if strings.Contains(variables, "planted") || !strings.Contains(variables, "SLIPWAY_ISOLATED=1") {
		t.Error("the plane's variables hold a credential, or lack a setting")
	}
}
